#include "client/cpp/internal/exchange.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <string_view>
#include <utility>

#include "base/status.h"
#include "proto/wire/convert.h"

namespace gatherd::internal {
namespace {

absl::Status BadAnswer() {
  return absl::InternalError("the server's answer does not match the request");
}

}  // namespace

bool WasAnswered(const absl::Status& status) {
  return status.ok() || !RequestIdOf(status).empty();
}

Exchange::Exchange(const Request& request, const MemoryPool& pool,
                   Patience& patience)
    : request_(request),
      pool_(pool),
      patience_(patience),
      unconverted_(request.strided) {
  if (request.first->request().input_block() == 0) {
    unsent_ = request.payload;
  } else {
    bytes_sent_ = request.input_bytes;
  }
}

void Exchange::AddNext(uint64_t id, wire::MessageWriter& batch) {
  NoteProgress();
  // The server takes further messages only once it has room for them.
  const int64_t unsent = request_.input_bytes - bytes_sent_;
  asking_ =
      !started_ && unsent > std::min(unsent_.remaining(), wire::kChunkBytes);
  const auto chunk = asking_ ? wire::Buffers() : TakeChunk();
  for (const Buffer& part : chunk) bytes_sent_ += part.size();
  more_ = bytes_sent_ < request_.input_bytes;
  v1::RunStreamRequest later;  // NOLINT(misc-const-correctness): via `header`.
  const bool is_first = !std::exchange(started_, true);
  v1::RunStreamRequest& header =
      is_first && request_.encoded.empty() ? *request_.first : later;
  header.set_id(id);
  header.set_more(more_);
  header.set_ask_first(asking_);
  batch.AddToBatch(header, chunk,
                   is_first ? std::string_view(request_.encoded) : "");
}

wire::Buffers Exchange::TakeChunk() {
  if (unsent_.remaining() > 0 || unconverted_.empty())
    return unsent_.Take(wire::kChunkBytes);
  const StridedTensor& tensor = *unconverted_.front();
  const int64_t width = WidthOf(tensor.type.dtype);
  const int64_t count = ElementCount(tensor.type.shape);
  const Range range{converted_,
                    std::min(count, converted_ + wire::kChunkBytes / width)};
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(range.size() * width);
  tensor.CopyTo(range, bytes->data());
  converted_ = range.end;
  if (converted_ == count) {
    unconverted_ = unconverted_.subspan(1);
    converted_ = 0;
  }
  return {Buffer::Borrow(*bytes, bytes)};
}

absl::Status Exchange::Expect(const v1::RunStreamResponse& header) {
  const bool in_chunks =
      header.outcome().result_block() == 0 && !header.outcome().has_gpu_offer();
  for (const v1::TensorType& result : header.results()) {
    GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(result));
    if (in_chunks &&
        __builtin_add_overflow(result_bytes_, type.byte_size(), &result_bytes_))
      return BadAnswer();
    if (!in_chunks || request_.stream != nullptr) {
      answer_.results.push_back({std::move(type), {}});
      continue;
    }
    absl::StatusOr<Tensor> tensor = Tensor::Allocate(std::move(type), pool_);
    if (!tensor.ok())
      return WithContext("the result does not fit in the client's memory",
                         tensor.status());
    unreceived_.Append(tensor->buffer);
    answer_.results.push_back(*std::move(tensor));
  }
  if (request_.stream == nullptr) return absl::OkStatus();
  return request_.stream->Start(std::ranges::to<std::vector>(
      std::views::transform(answer_.results, &Tensor::type)));
}

absl::Status Exchange::Receive(const v1::RunStreamResponse& header,
                               const wire::Chunk& chunk) {
  if (!header.results().empty()) GATHERD_RETURN_IF_ERROR(Expect(header));
  for (const auto& piece : chunk.pieces) {
    received_ += std::ssize(piece);
    if (received_ > result_bytes_) return BadAnswer();
    if (request_.stream != nullptr) {
      GATHERD_RETURN_IF_ERROR(request_.stream->Append(piece));
    } else if (!unreceived_.Fill(piece)) {
      return BadAnswer();
    }
  }
  NoteProgress();
  asking_ = false;
  answered_ = header.has_outcome();
  if (answered_ && header.outcome().ByteSizeLong() > 0)
    answer_.kept_outcome = std::make_unique<v1::Outcome>(header.outcome());
  return absl::OkStatus();
}

void Exchange::NoteProgress() {
  patience_.NoteProgress(bytes_sent_ + received_,
                         request_.input_bytes + result_bytes_);
}

absl::StatusOr<Answer> Exchange::TakeAnswer() {
  if (answer_.kept_outcome != nullptr)
    GATHERD_RETURN_IF_ERROR(wire::ReadStatus(answer_.outcome()));
  if (request_.first->request().explain() ||
      answer_.outcome().has_gpu_bytes_needed())
    return std::move(answer_);
  const auto& outputs = request_.first->request().outputs();
  const int64_t stored = std::ranges::count_if(outputs, &v1::Output::has_store);
  if (received_ < result_bytes_ || answer_.outcome().stored_size() != stored ||
      std::ssize(answer_.results) != outputs.size() - stored) {
    return BadAnswer();
  }
  return std::move(answer_);
}

}  // namespace gatherd::internal
