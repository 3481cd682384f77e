#include "server/rpc/lookup_group.h"

#include <iterator>
#include <span>
#include <utility>
#include <variant>

#include "proto/wire/convert.h"
#include "proto/wire/pooled.h"
#include "server/rpc/program_messages.h"
#include "server/rpc/run.h"

namespace gatherd {
namespace {

// Beside more than this, what a request costs by itself hardly shows.
constexpr int64_t kLongestMessage = 1 << 10;
constexpr int64_t kLargestResult = 32 << 10;

// Whether the result is a row of input 0 for each element of input 1.
bool LooksRowsUp(const Program& program) {
  if (program.inputs.size() != 2 || program.steps.size() != 1 ||
      program.outputs.size() != 1 || program.explain)
    return false;
  const Step& step = program.steps.front();
  const Output& output = program.outputs.front();
  const auto* index = std::get_if<TensorType>(&program.inputs[1]);
  return index != nullptr && !index->shape.empty() &&
         (index->dtype == DType::kInt32 || index->dtype == DType::kInt64) &&
         (step.op == Op::kIndex ||
          (step.op == Op::kIndexSelect && step.dim == 0)) &&
         step.data == 0 && step.OnlyIndex() == 1 && output.value == 2 &&
         !output.store;
}

// Another device could keep the whole stream waiting.
bool RunsOnCpu(const Program& program, Engine& engine) {
  const auto* key = std::get_if<ResidentKey>(&program.inputs.front());
  if (key == nullptr) return false;
  const auto table = engine.store.Find({key, 1});
  const std::string& named = program.steps.front().device;
  return table.ok() && table->front()->device->is_local() &&
         (named.empty() || named == engine.devices.cpu().name());
}

}  // namespace

std::optional<ShortRequest> ShortRequest::Split(const wire::Slices& message) {
  using Message = v1::RunStreamRequest;
  if (wire::SizeOf(message) > kLongestMessage) return std::nullopt;
  wire::FieldReader reader(message);
  const auto next = [&](int number, wire::WireType type) {
    const std::optional<wire::Field> field = reader.Next();
    return field && field->number() == number && field->type() == type
               ? field
               : std::nullopt;
  };
  ShortRequest request;
  const auto keep = [&](std::span<const std::byte> piece) {
    request.program.append(reinterpret_cast<const char*>(piece.data()),
                           piece.size());
  };
  const auto program =
      next(Message::kRequestFieldNumber, wire::kLengthDelimited);
  if (!program || !reader.Read(program->size, keep)) return std::nullopt;
  const auto id = next(Message::kIdFieldNumber, wire::kVarint);
  if (!id || id->value == 0) return std::nullopt;
  const auto chunk = next(Message::kChunkFieldNumber, wire::kLengthDelimited);
  std::optional<wire::Slices> bytes =
      chunk ? reader.ReadSlices(chunk->size) : std::nullopt;
  if (!bytes || !reader.AtEnd()) return std::nullopt;
  request.id = id->value;
  request.chunk = *std::move(bytes);
  return request;
}

LookupGroup::LookupGroup(ShortRequest first, wire::Slices message)
    : program_(std::move(first.program)),
      chunk_size_(wire::SizeOf(first.chunk)) {
  Add(first, std::move(message));
}

bool LookupGroup::Suits(const ShortRequest& request) const {
  return request.program == program_ &&
         wire::SizeOf(request.chunk) == chunk_size_;
}

void LookupGroup::Add(const ShortRequest& request, wire::Slices message) {
  ids_.push_back(request.id);
  for (const grpc::Slice& slice : request.chunk)
    indices_.append_range(
        std::as_bytes(std::span(slice.begin(), slice.size())));
  messages_.push_back(std::move(message));
}

Task<bool> LookupGroup::Serve(Frontend& frontend, Call& call, Outbox& outbox) {
  const int64_t count = std::ssize(ids_);
  if (count == 1) co_return false;
  RequestScope scope(frontend, call, "run");
  if (!scope.Authorize().ok()) co_return false;
  const std::optional<Program> program = Join(frontend);
  if (!program) co_return false;
  const absl::StatusOr<WholeAnswer> answer =
      co_await RunWhole(scope, *program, count * kLargestResult);
  if (!answer.ok()) co_return false;

  const Tensor& rows = answer->results.front();
  TensorType type = rows.type;
  type.shape.front() /= count;
  const int64_t size = type.byte_size();
  scope.record.usage.bytes_received = chunk_size_;
  scope.record.usage.bytes_returned = size;
  v1::RunStreamResponse header;
  wire::WriteType(type, *header.add_results());
  header.mutable_outcome();
  for (int64_t n = 0; n < count; ++n) {
    scope.Finish(absl::OkStatus()).IgnoreError();
    header.set_id(ids_[n]);
    co_await outbox.Add(header, rows.buffer.Part(n * size, size));
  }
  co_return true;
}

std::optional<Program> LookupGroup::Join(const Frontend& frontend) const {
  const wire::Pooled<v1::RunRequest> request;
  if (!request->ParseFromString(program_) || request->has_gpu() ||
      request->input_block() != 0)
    return std::nullopt;
  absl::StatusOr<Program> program =
      ReadProgram(*request, frontend.engine.limits, {});
  if (!program.ok() || !LooksRowsUp(*program) ||
      !RunsOnCpu(*program, frontend.engine))
    return std::nullopt;
  TensorType index = std::get<TensorType>(program->inputs[1]);
  if (chunk_size_ == 0 || index.byte_size() != chunk_size_) return std::nullopt;
  index.shape.front() *= std::ssize(ids_);
  program->inputs[1] = Tensor{std::move(index), Buffer::Borrow(indices_)};
  return *std::move(program);
}

}  // namespace gatherd
