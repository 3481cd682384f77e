#include "client/cpp/internal/exchanges.h"

#include <algorithm>
#include <iterator>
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
    : request_(request), pool_(pool), patience_(patience) {
  if (request.first->request().input_block() == 0) unsent_ = request.payload;
}

std::optional<grpc::ByteBuffer> RunExchange::Next() {
  NoteProgress();
  if (!more_) return std::nullopt;
  // An early answer is a refusal, so the rest of the payload can stay here.
  if (answered_) unsent_ = {};
  const std::vector<Buffer> chunk = unsent_.Take(wire::kChunkBytes);
  more_ = unsent_.remaining() > 0;
  v1::RunStreamRequest header;
  header.set_more(more_);
  // Serialised messages merge when they are joined, which saves copying the
  // first.
  std::string fields = header.SerializeAsString();
  if (!std::exchange(started_, true)) request_.first->AppendToString(&fields);
  return wire::Encode(std::move(fields), chunk);
}

absl::Status RunExchange::Receive(const grpc::ByteBuffer& message) {
  const wire::Pooled<v1::RunStreamResponse> pooled;
  v1::RunStreamResponse& header = *pooled;
  GATHERD_ASSIGN_OR_RETURN(const wire::Chunk chunk,
                           wire::Decode(message, header));
  for (const v1::TensorType& result : header.results()) {
    GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(result));
    if (header.outcome().result_block() != 0) {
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
  answered_ = header.has_outcome();
  if (answered_) answer_.outcome = header.outcome();
  return absl::OkStatus();
}

void RunExchange::NoteProgress() {
  const int64_t total = request_.payload.size() + unreceived_.size();
  patience_.NoteProgress(total - unsent_.remaining() - unreceived_.remaining(),
                         total);
}

absl::StatusOr<Answer> RunExchange::TakeAnswer() {
  GATHERD_RETURN_IF_ERROR(wire::ReadStatus(answer_.outcome));
  if (request_.first->request().explain()) return std::move(answer_);
  const auto& outputs = request_.first->request().outputs();
  const int64_t stored = std::ranges::count_if(outputs, &v1::Output::has_store);
  if (unreceived_.remaining() > 0 || answer_.outcome.stored_size() != stored ||
      std::ssize(answer_.results) != outputs.size() - stored) {
    return BadAnswer();
  }
  return std::move(answer_);
}

}  // namespace gatherd::internal
