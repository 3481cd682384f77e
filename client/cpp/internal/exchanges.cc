#include "client/cpp/internal/exchanges.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"

namespace gatherd::internal {
namespace {

absl::Status BadAnswer() {
  return absl::InternalError("the server's answer does not match the request");
}

}  // namespace

SingleExchange::SingleExchange(const google::protobuf::MessageLite& request,
                               google::protobuf::MessageLite& response)
    : request_(wire::Encode(request)), response_(response) {}

std::optional<grpc::ByteBuffer> SingleExchange::Next() {
  return std::exchange(request_, std::nullopt);
}

absl::Status SingleExchange::Receive(const grpc::ByteBuffer& message) {
  GATHERD_RETURN_IF_ERROR(wire::Decode(message, response_).status());
  answered_ = true;
  return absl::OkStatus();
}

RunExchange::RunExchange(const Request& request, const MemoryPool& pool,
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

std::optional<grpc::ByteBuffer> RunExchange::Next() {
  NoteProgress();
  if (!more_ || asking_) return std::nullopt;
  // A large upload waits for room here, rather than in the server's buffers.
  asking_ = !started_ && request_.input_bytes - bytes_sent_ > wire::kChunkBytes;
  // An early answer is a refusal, so the rest of the payload can stay here.
  const auto chunk = asking_ || answered_ ? std::vector<Buffer>() : TakeChunk();
  for (const Buffer& part : chunk) bytes_sent_ += part.size();
  more_ = !answered_ && bytes_sent_ < request_.input_bytes;
  v1::RunStreamRequest header;
  header.set_more(more_);
  header.set_ask_first(asking_);
  // Serialised messages merge when they are joined, which saves copying the
  // first.
  std::string fields = header.SerializeAsString();
  if (!std::exchange(started_, true))
    std::ignore = request_.first->AppendToString(&fields);
  return wire::Encode(std::move(fields), chunk);
}

std::vector<Buffer> RunExchange::TakeChunk() {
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

absl::Status RunExchange::Receive(const grpc::ByteBuffer& message) {
  const wire::Pooled<v1::RunStreamResponse> pooled;
  v1::RunStreamResponse& header = *pooled;
  GATHERD_ASSIGN_OR_RETURN(const wire::Chunk chunk,
                           wire::Decode(message, header));
  for (const v1::TensorType& result : header.results()) {
    GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(result));
    if (header.outcome().result_block() != 0 ||
        header.outcome().has_gpu_offer()) {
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
  for (const auto& piece : chunk.pieces) {
    if (!unreceived_.Fill(piece)) return BadAnswer();
  }
  NoteProgress();
  asking_ = false;
  answered_ = header.has_outcome();
  if (answered_) answer_.outcome = header.outcome();
  return absl::OkStatus();
}

void RunExchange::NoteProgress() {
  patience_.NoteProgress(
      bytes_sent_ + unreceived_.size() - unreceived_.remaining(),
      request_.input_bytes + unreceived_.size());
}

absl::StatusOr<Answer> RunExchange::TakeAnswer() {
  GATHERD_RETURN_IF_ERROR(wire::ReadStatus(answer_.outcome));
  if (request_.first->request().explain() ||
      answer_.outcome.has_gpu_bytes_needed())
    return std::move(answer_);
  const auto& outputs = request_.first->request().outputs();
  const int64_t stored = std::ranges::count_if(outputs, &v1::Output::has_store);
  if (unreceived_.remaining() > 0 || answer_.outcome.stored_size() != stored ||
      std::ssize(answer_.results) != outputs.size() - stored) {
    return BadAnswer();
  }
  return std::move(answer_);
}

}  // namespace gatherd::internal
