#include "server/rpc/lookup_group.h"

#include <iterator>
#include <utility>
#include <variant>

#include "proto/wire/convert.h"
#include "proto/wire/pooled.h"
#include "proto/wire/shared_memory.h"
#include "server/engine/lookup.h"
#include "server/rpc/program_messages.h"

namespace gatherd {
namespace {

// Beside more than this, what a request costs by itself hardly shows.
constexpr int64_t kLongestMessage = 1 << 10;

constexpr size_t kMostForms = 64;

const TensorType& IndexTypeOf(const Program& program) {
  return std::get<TensorType>(program.inputs[1]);
}

}  // namespace

std::optional<ShortLookup> LookupRecognizer::Recognize(
    const wire::Slices& message) {
  using Message = v1::RunStreamRequest;
  if (wire::SizeOf(message) > kLongestMessage) return std::nullopt;
  wire::FieldReader reader(message);
  const auto next = [&](int number, wire::WireType type) {
    const std::optional<wire::Field> field = reader.Next();
    return field && field->number() == number && field->type() == type
               ? field
               : std::nullopt;
  };
  program_.clear();
  const auto keep = [&](std::span<const std::byte> piece) {
    program_.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  };
  const auto program =
      next(Message::kRequestFieldNumber, wire::kLengthDelimited);
  if (!program || !reader.Read(program->size, keep)) return std::nullopt;
  const auto id = next(Message::kIdFieldNumber, wire::kVarint);
  if (!id || id->value == 0) return std::nullopt;
  const auto chunk = next(Message::kChunkFieldNumber, wire::kLengthDelimited);
  std::optional<wire::Slices> indices =
      chunk ? reader.ReadSlices(chunk->size) : std::nullopt;
  if (!indices || indices->empty() || !reader.AtEnd()) return std::nullopt;

  auto known = forms_.find(program_);
  if (known == forms_.end()) {
    if (forms_.size() == kMostForms) forms_.clear();
    known = forms_.emplace(program_, Decode()).first;
  }
  const std::shared_ptr<const Form>& form = known->second;
  if (form == nullptr ||
      IndexTypeOf(form->program).byte_size() != wire::SizeOf(*indices))
    return std::nullopt;
  return ShortLookup{form, id->value, *std::move(indices)};
}

std::shared_ptr<const ShortLookup::Form> LookupRecognizer::Decode() const {
  const wire::Pooled<v1::RunRequest> request;
  if (!request->ParseFromString(program_) || request->has_gpu() ||
      request->input_block() != 0)
    return nullptr;
  absl::StatusOr<Program> program = ReadProgram(*request, limits_, {});
  if (!program.ok() || !LooksRowsUp(*program)) return nullptr;
  return std::make_shared<Form>(*std::move(program),
                                request->arena().empty()
                                    ? wire::kSmallResultBytes
                                    : wire::kSmallestSharedResult - 1);
}

LookupGroup::LookupGroup(ShortLookup first, wire::Slices message)
    : form_(std::move(first.form)) {
  Add(first, std::move(message));
}

void LookupGroup::Add(const ShortLookup& lookup, wire::Slices message) {
  ids_.push_back(lookup.id);
  for (const grpc::Slice& slice : lookup.indices)
    indices_.append_range(
        std::as_bytes(std::span(slice.begin(), slice.size())));
  messages_.push_back(std::move(message));
}

Task<bool> LookupGroup::Serve(Frontend& frontend, Call& call, Outbox& outbox,
                              v1::RunStreamResponse& header) {
  const Program& program = form_->program;
  RequestScope scope(frontend, call, InfoOf(program.steps.front().op).name);
  if (!scope.Authorize().ok()) co_return false;
  const int64_t count = std::ssize(ids_);
  Tensor index{IndexTypeOf(program), Buffer::Borrow(indices_)};
  index.type.shape.front() *= count;
  std::optional<Tensor> rows =
      TryLookup(frontend.engine, program, index, count * form_->most_bytes);
  // It may have been the last reader of a dropped tensor.
  frontend.engine.admission.Reconsider();
  if (!rows) co_return false;

  rows->type.shape.front() /= count;
  const int64_t size = rows->type.byte_size();
  scope.record.usage = {.device = frontend.engine.devices.cpu().name(),
                        .bytes_received = index.buffer.size() / count,
                        .bytes_returned = size};
  if (header.results().empty()) header.add_results();
  wire::WriteType(rows->type, *header.mutable_results(0));
  header.mutable_outcome();
  for (int64_t n = 0; n < count; ++n) {
    scope.Finish(absl::OkStatus()).IgnoreError();
    header.set_id(ids_[n]);
    co_await outbox.Add(header, rows->buffer.Part(n * size, size));
  }
  co_return true;
}

}  // namespace gatherd
