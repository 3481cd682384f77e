#include "server/rpc/run.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "proto/wire/pooled.h"
#include "server/engine/job.h"

namespace gatherd {
namespace {

absl::StatusOr<v1::RunResponse> AnswerWhole(Job& job) {
  if (job.unread_bytes() > kMaxMessageBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the results have ", job.unread_bytes(),
                     " bytes, but Run returns at most ", kMaxMessageBytes,
                     "; use RunStream"));
  }
  GATHERD_ASSIGN_OR_RETURN(const Buffer bytes, job.Read(kMaxMessageBytes));
  v1::RunResponse response;
  const auto* next = reinterpret_cast<const char*>(bytes.data());
  for (const Value& result : job.results()) {
    v1::Tensor& tensor = *response.add_results();
    wire::WriteType(result.plan().type, tensor);
    tensor.mutable_data()->assign(next, result.plan().type.byte_size());
    next += tensor.data().size();
  }
  GATHERD_ASSIGN_OR_RETURN(v1::Outcome outcome, job.Commit());
  *response.mutable_stored() = std::move(*outcome.mutable_stored());
  response.set_allocated_explanation(outcome.release_explanation());
  return response;
}

class StreamHandler {
 public:
  StreamHandler(CallScope scope, RawStream& stream)
      : scope_(scope), stream_(stream) {}

  Task<absl::Status> Serve() {
    while (true) {
      const wire::Pooled<v1::RunStreamRequest> first;
      const bool received = co_await Read(*first);
      if (!received) break;
      const wire::Pooled<v1::RunStreamResponse> pooled;
      v1::RunStreamResponse& last = *pooled;
      Buffer last_chunk;
      const absl::Status status =
          co_await ServeRequest(*first, last, last_chunk);
      if (!status.ok()) {
        last.Clear();
        last_chunk = {};
      }
      wire::WriteStatus(status, *last.mutable_outcome());
      co_await Write(last, std::move(last_chunk));
      // A request that failed early may still have messages on their way.
      for (v1::RunStreamRequest skipped; more_;) co_await Read(skipped);
      if (!stream_status_.ok()) break;
    }
    co_await write_.Wait();
    co_return stream_status_;
  }

 private:
  // Serves the request whose first message has been read, up to its last
  // message, which the caller sends once the job's memory is free.
  Task<absl::Status> ServeRequest(const v1::RunStreamRequest& first,
                                  v1::RunStreamResponse& response,
                                  Buffer& chunk) {
    if (!first.has_request()) {
      co_return absl::InvalidArgumentError(
          "the first message of a request must set `request`");
    }
    Job job(scope_.engine, first.request(), scope_.cancellation);
    absl::Status status = co_await Receive(job);
    if (!status.ok()) co_return status;

    co_await scope_.threads.Enter(job.CanPrepareQuickly());
    status = job.Prepare();
    if (!status.ok()) co_return status;
    for (const Value& result : job.results())
      wire::WriteType(result.plan().type, *response.add_results());

    co_await scope_.threads.Enter(!job.WouldShare() || job.CanReadQuickly());
    status = job.TryWriteShared();
    if (!status.ok()) co_return status;
    while (job.unread_bytes() > 0) {
      co_await scope_.threads.Enter(job.CanReadQuickly());
      absl::StatusOr<Buffer> computed = job.Read(wire::kChunkBytes);
      if (!computed.ok()) co_return computed.status();
      chunk = *std::move(computed);
      if (job.unread_bytes() == 0) break;
      const bool open = co_await Write(response, std::move(chunk));
      if (!open) co_return absl::CancelledError("the client has gone");
      response.Clear();
    }
    absl::StatusOr<v1::Outcome> outcome = job.Commit();
    if (outcome.ok()) *response.mutable_outcome() = std::move(*outcome);
    co_return outcome.status();
  }

  Task<absl::Status> Receive(Job& job) {
    co_await scope_.threads.Enter(job.CanOpenQuickly());
    absl::Status status = job.Open();
    v1::RunStreamRequest header;
    while (status.ok()) {
      for (const auto& piece : chunk_.pieces) status.Update(job.Receive(piece));
      if (!status.ok() || !more_) break;
      const bool received = co_await Read(header);
      if (!received) {
        status = absl::InvalidArgumentError(
            "the stream ended after a message that set `more`");
      } else if (header.has_request()) {
        status = absl::InvalidArgumentError(
            "a new request came after a message that set `more`");
      }
    }
    chunk_ = {};
    co_return status;
  }

  // Reads a message into `header` and `chunk_`, or returns false at the end. A
  // message that is not protobuf ends the stream, since its `more` is unknown.
  Task<bool> Read(v1::RunStreamRequest& header) {
    more_ = false;
    grpc::ByteBuffer message;
    stream_.Read(&message, read_.Start());
    if (co_await read_.Wait()) {
      absl::StatusOr<wire::Chunk> chunk = wire::Decode(message, header);
      if (chunk.ok()) {
        more_ = header.more();
        chunk_ = *std::move(chunk);
        co_return true;
      }
      stream_status_ = chunk.status();
    }
    co_return false;
  }

  // Waits only for the write before, so that computing overlaps with sending.
  Task<bool> Write(const v1::RunStreamResponse& response, Buffer chunk) {
    const bool open = co_await write_.Wait();
    if (open)
      stream_.Write(wire::Encode(response, {&chunk, 1}), write_.Start());
    co_return open;
  }

  const CallScope scope_;
  RawStream& stream_;
  Operation read_;
  Operation write_;
  bool more_ = false;  // Of the last message read, as is the chunk.
  wire::Chunk chunk_;
  absl::Status stream_status_;
};

}  // namespace

Task<absl::StatusOr<v1::RunResponse>> RunUnary(CallScope scope,
                                               v1::RunRequest request) {
  Job job(scope.engine, request, scope.cancellation);
  co_await scope.threads.Enter(job.CanOpenQuickly());
  absl::Status status = job.Open();
  if (!status.ok()) co_return status;
  co_await scope.threads.Enter(job.CanPrepareQuickly());
  status = job.Prepare();
  if (!status.ok()) co_return status;
  co_await scope.threads.Enter(job.CanReadQuickly());
  co_return AnswerWhole(job);
}

Task<absl::Status> RunStream(CallScope scope, RawStream& stream) {
  StreamHandler handler(scope, stream);
  co_return co_await handler.Serve();
}

}  // namespace gatherd
