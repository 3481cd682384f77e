#include "server/rpc/run.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "proto/wire/pooled.h"
#include "server/engine/job.h"
#include "server/engine/step.h"

namespace gatherd {
namespace {

using std::chrono::milliseconds;

bool Stores(const v1::RunRequest& request) {
  return !request.explain() &&
         std::ranges::any_of(request.outputs(), &v1::Output::has_store);
}

absl::string_view OpOf(const v1::RunRequest& request) {
  if (request.explain()) return "explain";
  if (request.steps_size() > 1) return "program";
  if (Stores(request)) return "put";
  if (request.steps_size() == 1) return OpName(request.steps(0));
  return request.outputs().empty() ? "ping" : "get";
}

// Nothing reads the stream meanwhile, so flow control holds the client back.
Task<absl::Status> AwaitMemory(RequestScope& scope,
                               const v1::RunRequest& request, Job& job,
                               bool asked_first) {
  constexpr int64_t kWindowBytes = 2 << 20;
  constexpr milliseconds kLongestPause{16};
  Frontend& frontend = scope.frontend;
  // What it holds while it waits: its message, and what gRPC buffers for it.
  const int64_t held = 2 * static_cast<int64_t>(request.ByteSizeLong()) +
                       (asked_first ? 0 : kWindowBytes);
  const int64_t all_held = frontend.held_by_waiters += held;
  const absl::Cleanup leave = [&] { frontend.held_by_waiters -= held; };
  absl::Status status =
      CheckLimit("bytes in requests that wait for memory", all_held,
                 frontend.engine.limits.memory / 16, "1/16 of --memory-limit");
  // Long enough for a stalled client's memory to be freed.
  milliseconds left = 2 * frontend.options.stall_timeout;
  for (milliseconds pause{1}; status.ok() && !job.TryAdmit();
       pause = std::min(2 * pause, kLongestPause)) {
    co_await scope.call.Sleep(pause);
    status = scope.call.end.cancellation.Check();
    left -= pause;
    if (left <= milliseconds::zero()) {
      status.Update(absl::ResourceExhaustedError(
          absl::StrCat("other requests have held the memory for twice "
                       "--stall-timeout, and the memory limit is ",
                       frontend.engine.limits.memory, " (--memory-limit)")));
    }
  }
  co_return status;
}

Task<absl::Status> Open(RequestScope& scope, const v1::RunRequest& request,
                        Job& job, bool asked_first = false) {
  scope.record.op = OpOf(request);
  absl::Status status =
      Stores(request) ? scope.CheckMayWrite() : absl::OkStatus();
  if (status.ok()) status = job.Check();
  if (status.ok() && !job.TryAdmit())
    status = co_await AwaitMemory(scope, request, job, asked_first);
  if (!status.ok()) co_return status;
  co_await scope.frontend.threads.Enter(job.CanOpenQuickly());
  status = job.Open();
  scope.record.device = job.device().name();
  co_return status;
}

absl::StatusOr<v1::Outcome> Commit(RequestScope& scope, Job& job) {
  GATHERD_ASSIGN_OR_RETURN(v1::Outcome outcome, job.Commit());
  scope.record.bytes_received = job.sent_bytes();
  for (const Value& result : job.results())
    scope.record.bytes_returned += result.plan().type.byte_size();
  return outcome;
}

absl::StatusOr<WholeAnswer> ReadWhole(RequestScope& scope, Job& job) {
  const int64_t limit = scope.frontend.options.max_message_size;
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes of results for one message", job.unread_bytes(), limit,
                 "--max-message-size; use RunStream for more"));
  GATHERD_ASSIGN_OR_RETURN(const Buffer bytes, job.Read(limit));
  WholeAnswer answer;
  for (int64_t offset = 0; const Value& result : job.results()) {
    const TensorType& type = result.plan().type;
    answer.results.push_back({type, bytes.Part(offset, type.byte_size())});
    offset += type.byte_size();
  }
  GATHERD_ASSIGN_OR_RETURN(answer.outcome, Commit(scope, job));
  return answer;
}

grpc::ByteBuffer EncodeResponse(WholeAnswer& answer) {
  wire::MessageWriter writer;
  for (const Tensor& result : answer.results) {
    v1::Tensor type;
    wire::WriteType(result.type, type);
    wire::MessageWriter tensor(type.SerializeAsString());
    tensor.AddBytes(v1::Tensor::kDataFieldNumber, {&result.buffer, 1});
    writer.AddMessage(v1::RunResponse::kResultsFieldNumber, tensor);
  }
  v1::RunResponse rest;
  rest.mutable_stored()->Swap(answer.outcome.mutable_stored());
  rest.set_allocated_explanation(answer.outcome.release_explanation());
  writer.AddFields(rest.SerializeAsString());
  return writer.Finish();
}

class StreamHandler {
 public:
  StreamHandler(Frontend& frontend, Call& call, RawStream& stream)
      : frontend_(frontend), call_(call), stream_(stream) {}

  Task<absl::Status> Serve() {
    while (stream_status_.ok()) {
      if (const bool received = co_await Read(); !received) break;
      {
        RequestScope scope(frontend_, call_, "run");
        // A revoked token, or a drain, ends the stream.
        if (const absl::Status status = scope.Authorize(); !status.ok())
          co_return scope.Finish(status);
        const wire::Pooled<v1::RunStreamResponse> last;
        Buffer last_chunk;
        const absl::Status served =
            co_await ServeRequest(scope, *last, last_chunk);
        if (!served.ok()) {
          last->Clear();
          last_chunk = {};
        }
        wire::WriteStatus(scope.Finish(served), *last->mutable_outcome());
        co_await Write(*last, std::move(last_chunk));
      }
      // A request that failed early may still have messages on their way.
      for (v1::RunStreamRequest skipped; more_;) {
        if (const bool received = co_await Read(); received)
          ParseMessage(skipped).IgnoreError();
      }
    }
    co_return stream_status_;
  }

 private:
  // Serves the request whose first message has been read, up to its last
  // message, which the caller sends once the job's memory is free.
  Task<absl::Status> ServeRequest(RequestScope& scope,
                                  v1::RunStreamResponse& response,
                                  Buffer& chunk) {
    co_await frontend_.threads.Enter(CanParseQuickly(message_));
    const wire::Pooled<v1::RunStreamRequest> first;
    absl::StatusOr<Parsed> parsed = ParseMessage(*first);
    if (!parsed.ok()) co_return parsed.status();
    if (!first->has_request()) {
      co_return absl::InvalidArgumentError(
          "the first message of a request must set `request`");
    }
    Job job(frontend_.engine, first->request(), call_.end.cancellation);
    absl::Status status =
        co_await Open(scope, first->request(), job, first->ask_first());
    if (status.ok() && first->ask_first()) co_await Write(response, Buffer());
    if (status.ok()) status = co_await Receive(job, std::move(parsed->chunk));
    // Freeing gigabytes takes a while too.
    co_await frontend_.threads.Enter(status.ok() ? job.CanPrepareQuickly()
                                                 : job.CanOpenQuickly());
    if (!status.ok()) co_return status;
    status = job.Prepare();
    if (!status.ok()) co_return status;
    for (const Value& result : job.results())
      wire::WriteType(result.plan().type, *response.add_results());

    co_await frontend_.threads.Enter(job.CanShareQuickly());
    status = job.TryWriteShared();
    if (!status.ok()) co_return status;
    // The client idles until the first chunk, and the server after the last.
    const bool bulk = job.unread_bytes() > 4 * wire::kChunkBytes;
    const int64_t chunk_bytes = wire::kChunkBytes / (bulk ? 1 : 2);
    const bool quick = job.CanReadQuickly();
    while (job.unread_bytes() > 0) {
      co_await frontend_.threads.Enter(quick);
      absl::StatusOr<Buffer> computed = job.Read(chunk_bytes);
      if (!computed.ok()) co_return computed.status();
      chunk = *std::move(computed);
      if (job.unread_bytes() == 0) break;
      const bool open = co_await Write(response, std::move(chunk));
      if (!open) co_return absl::CancelledError("the client has gone");
      response.Clear();
      // Or a small call that needs this core waits for the scheduler's tick.
      if (bulk) std::this_thread::yield();
    }
    absl::StatusOr<v1::Outcome> outcome = Commit(scope, job);
    if (outcome.ok()) *response.mutable_outcome() = std::move(*outcome);
    co_return outcome.status();
  }

  Task<absl::Status> Receive(Job& job, wire::Chunk chunk) {
    while (true) {
      absl::Status status;
      for (const auto& piece : chunk.pieces) status.Update(job.Receive(piece));
      chunk = {};
      if (!status.ok() || !more_) co_return status;
      if (const bool received = co_await Read(); !received) {
        // The read also fails if the client has gone, which gRPC reports next.
        co_await call_.Sleep(milliseconds(10));
        status = call_.end.cancellation.Check();
        status.Update(absl::InvalidArgumentError(
            "the stream ended after a message that set `more`"));
        co_return status;
      }
      v1::RunStreamRequest header;
      absl::StatusOr<Parsed> parsed = ParseMessage(header);
      if (!parsed.ok()) co_return parsed.status();
      if (header.has_request()) {
        co_return absl::InvalidArgumentError(
            "a new request came after a message that set `more`");
      }
      chunk = std::move(parsed->chunk);
    }
  }

  // Reads into `message_`, and yields false at the end of the stream.
  Operation::Awaiter Read() {
    more_ = false;
    stream_.Read(&message_, call_.read.Start());
    return call_.read.Wait();
  }

  // A message that cannot be parsed ends the stream, since its `more` is
  // unknown.
  absl::StatusOr<Parsed> ParseMessage(v1::RunStreamRequest& header) {
    absl::StatusOr<Parsed> parsed = Parse(message_, header, frontend_);
    more_ = parsed.ok() && header.more();
    stream_status_.Update(parsed.status());
    return parsed;
  }

  // Waits only for the write before, so that computing overlaps with sending.
  Task<bool> Write(const v1::RunStreamResponse& response, Buffer chunk) {
    const bool open = co_await call_.write.Wait();
    if (open)
      stream_.Write(wire::Encode(response, {&chunk, 1}), call_.write.Start());
    co_return open;
  }

  Frontend& frontend_;
  Call& call_;
  RawStream& stream_;
  grpc::ByteBuffer message_;
  bool more_ = false;  // Of the last message read.
  absl::Status stream_status_;
};

}  // namespace

Task<absl::StatusOr<WholeAnswer>> RunWhole(RequestScope& scope,
                                           const v1::RunRequest& request) {
  Job job(scope.frontend.engine, request, scope.call.end.cancellation);
  absl::Status status = co_await Open(scope, request, job);
  if (!status.ok()) co_return status;
  co_await scope.frontend.threads.Enter(job.CanPrepareQuickly());
  status = job.Prepare();
  if (!status.ok()) co_return status;
  co_await scope.frontend.threads.Enter(job.CanReadQuickly());
  co_return ReadWhole(scope, job);
}

Task<Answer> RunUnary(RequestScope& scope, const v1::RunRequest& request) {
  absl::StatusOr<WholeAnswer> answer = co_await RunWhole(scope, request);
  if (!answer.ok()) co_return answer.status();
  co_return EncodeResponse(*answer);
}

Task<absl::Status> RunStream(Frontend& frontend, Call& call,
                             RawStream& stream) {
  StreamHandler handler(frontend, call, stream);
  co_return co_await handler.Serve();
}

}  // namespace gatherd
