#include "server/rpc/run_stream.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "proto/wire/pooled.h"
#include "server/rpc/run.h"
#include "server/rpc/streamed_request.h"

namespace gatherd {
namespace {

// A RunStream call, which each of its requests has to itself in turn.
class SerialStream final : public Conversation {
 public:
  SerialStream(Frontend& frontend, Call& call, RawStream& stream)
      : frontend_(frontend), call_(call), stream_(stream) {}

  Task<absl::Status> Serve() {
    while (status_.ok()) {
      if (const bool received = co_await Read(); !received) break;
      {
        RequestScope scope(frontend_, call_, "run");
        // A revoked token, or a drain, ends the stream.
        if (const absl::Status status = scope.Authorize(); !status.ok())
          co_return scope.Finish(status);
        LastMessage last;
        Conclude(scope, co_await ServeOne(scope, last), last);
        co_await Write(last.header, std::move(last.chunk));
      }
      // A request that failed early may still have messages on their way.
      for (v1::RunStreamRequest skipped; more_;) {
        if (const bool received = co_await Read(); received)
          ParseNext(wire::TakeSlices(message_), skipped).IgnoreError();
      }
    }
    co_return status_;
  }

  // Nothing reads the stream meanwhile, so flow control holds the client back.
  int64_t BytesBuffered() const override {
    return asks_first_ ? 0 : kWindowBytes;
  }

  Task<absl::Status> ReceiveRest(wire::Payload& payload) override {
    if (v1::RunStreamResponse go_ahead; asks_first_)
      co_await Write(go_ahead, Buffer());
    ++call_.uploads;
    const absl::Cleanup done = [this] { --call_.uploads; };
    while (more_) {
      ++call_.upload_steps;
      if (const bool received = co_await Read(); !received)
        co_return co_await WhyCutShort(call_);
      v1::RunStreamRequest header;
      GATHERD_CO_ASSIGN_OR_RETURN(
          const Parsed parsed, ParseNext(wire::TakeSlices(message_), header));
      if (header.has_request()) {
        co_return absl::InvalidArgumentError(
            "a new request came after a message that set `more`");
      }
      GATHERD_CO_RETURN_IF_ERROR(AddChunk(parsed.chunk, payload));
    }
    co_return absl::OkStatus();
  }

  Task<absl::Status> AwaitTurnForBulk() override { co_return absl::OkStatus(); }

  Task<bool> Write(v1::RunStreamResponse& response, Buffer chunk) override {
    const bool open = co_await call_.write.Wait();
    if (open)
      stream_.Write(wire::Encode(response, {&chunk, 1}), call_.write.Start());
    co_return open;
  }

 private:
  // Yields false at the end of the stream.
  Operation::Awaiter Read() {
    more_ = false;
    stream_.Read(&message_, call_.read.Start());
    return call_.read.Wait();
  }

  absl::StatusOr<Parsed> ParseNext(wire::Slices bytes,
                                   v1::RunStreamRequest& header) {
    absl::StatusOr<Parsed> parsed = Parse(std::move(bytes), header, frontend_);
    more_ = parsed.ok() && header.more();
    status_.Update(parsed.status());
    return parsed;
  }

  Task<absl::Status> ServeOne(RequestScope& scope, LastMessage& last) {
    wire::Slices bytes = wire::TakeSlices(message_);
    co_await frontend_.engine.threads.Enter(CanParseQuickly(bytes));
    const wire::Pooled<v1::RunStreamRequest> first;
    GATHERD_CO_ASSIGN_OR_RETURN(Parsed parsed,
                                ParseNext(std::move(bytes), *first));
    asks_first_ = first->ask_first();
    co_return co_await ServeRequest(scope, *this, *first,
                                    std::move(parsed.chunk), last);
  }

  Frontend& frontend_;
  Call& call_;
  RawStream& stream_;
  grpc::ByteBuffer message_;
  bool asks_first_ = false;
  bool more_ = false;  // Whether the request has further messages.
  // A message that cannot be parsed ends the stream, since its `more` is
  // unknown.
  absl::Status status_;
};

}  // namespace

Task<absl::Status> RunStream(Frontend& frontend, Call& call,
                             RawStream& stream) {
  SerialStream serial(frontend, call, stream);
  co_return co_await serial.Serve();
}

}  // namespace gatherd
