#include "server/rpc/run_stream.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "proto/wire/payload.h"
#include "proto/wire/pooled.h"
#include "proto/wire/shared_memory.h"
#include "server/async/waiter.h"
#include "server/rpc/program_messages.h"
#include "server/rpc/run.h"

namespace gatherd {
namespace {

// Less crosses the socket faster than a block is lent and released.
constexpr int64_t kSmallestShared = 16 << 10;

// The messages of one RunStream call.
class Messages {
 public:
  Messages(Frontend& frontend, Call& call, RawStream& stream)
      : frontend_(frontend), call_(call), stream_(stream) {}

  // Yields false at the end of the stream.
  Operation::Awaiter Read() {
    more_ = false;
    stream_.Read(&message_, call_.read.Start());
    return call_.read.Wait();
  }

  ThreadPool::Awaiter PrepareToParse() {
    return frontend_.engine.threads.Enter(CanParseQuickly(message_));
  }

  // Parses the message that was read last.
  absl::StatusOr<Parsed> Parse(v1::RunStreamRequest& header) {
    absl::StatusOr<Parsed> parsed = gatherd::Parse(message_, header, frontend_);
    more_ = parsed.ok() && header.more();
    status_.Update(parsed.status());
    return parsed;
  }

  // Waits only for the write before, so that computing overlaps with sending.
  Task<bool> Write(const v1::RunStreamResponse& response, Buffer chunk) {
    const bool open = co_await call_.write.Wait();
    if (open)
      stream_.Write(wire::Encode(response, {&chunk, 1}), call_.write.Start());
    co_return open;
  }

  // Whether the request has further messages.
  bool more() const { return more_; }

  // A message that cannot be parsed ends the stream, since its `more` is
  // unknown.
  const absl::Status& status() const { return status_; }

 private:
  Frontend& frontend_;
  Call& call_;
  RawStream& stream_;
  grpc::ByteBuffer message_;
  bool more_ = false;
  absl::Status status_;
};

// The last message of an answer, which goes once the job's memory is free.
struct LastMessage {
  wire::Pooled<v1::RunStreamResponse> header;
  Buffer chunk;
};

// Sends results chunk by chunk, all but the one that stays in `last`.
class ChunkSink final : public Sink {
 public:
  ChunkSink(Messages& messages, const MemoryPool& pool, int64_t bytes,
            LastMessage& last)
      : messages_(messages), pool_(pool), left_(bytes), last_(last) {}

  Task<absl::StatusOr<std::span<std::byte>>> NextPart(int64_t bytes,
                                                      int64_t width) override {
    if (room_.size() - last_.chunk.size() < width) {
      if (last_.chunk.size() > 0) GATHERD_CO_RETURN_IF_ERROR(co_await Send());
      // The client idles until the first chunk, and the server after the last.
      const int64_t size = wire::kChunkBytes / (bulk_ ? 1 : 2);
      GATHERD_CO_ASSIGN_OR_RETURN(room_, pool_.Allocate(std::min(size, left_)));
    }
    const int64_t filled = last_.chunk.size();
    const int64_t size =
        std::min(bytes, (room_.size() - filled) / width * width);
    last_.chunk = room_.Part(0, filled + size);
    left_ -= size;
    co_return room_.bytes().subspan(filled, size);
  }

 private:
  Task<absl::Status> Send() {
    room_ = Buffer();
    const bool open =
        co_await messages_.Write(*last_.header, std::exchange(last_.chunk, {}));
    if (!open) co_return absl::CancelledError("the client has gone");
    last_.header->Clear();
    // Or a small call that needs this core waits for the scheduler's tick.
    if (bulk_) std::this_thread::yield();
    co_return absl::OkStatus();
  }

  Messages& messages_;
  const MemoryPool& pool_;
  int64_t left_;
  const bool bulk_ = left_ > 4 * wire::kChunkBytes;
  LastMessage& last_;
  Buffer room_;  // The chunk is the start of this.
};

// One request on the stream, from its first message on.
class StreamCaller final : public Caller {
 public:
  StreamCaller(RequestScope& scope, Messages& messages,
               const v1::RunStreamRequest& first, wire::Chunk first_chunk,
               Arena* arena, LastMessage& last)
      : scope_(scope),
        messages_(messages),
        first_(first),
        chunk_(std::move(first_chunk)),
        arena_(arena),
        last_(last) {}

  // Nothing reads the stream meanwhile, so flow control holds the client back.
  int64_t BytesHeldWhileWaiting() const override {
    return 2 * static_cast<int64_t>(first_.ByteSizeLong()) +
           (first_.ask_first() ? 0 : kWindowBytes);
  }

  Task<absl::Status> Receive(std::span<const Buffer> inputs) override {
    if (first_.ask_first()) co_await messages_.Write(*last_.header, Buffer());
    wire::Payload payload;
    for (const Buffer& input : inputs) payload.Append(input);
    while (true) {
      GATHERD_CO_RETURN_IF_ERROR(TakeChunk(payload));
      if (!messages_.more()) break;
      GATHERD_CO_RETURN_IF_ERROR(co_await ReadChunk());
    }
    if (payload.remaining() == 0) co_return absl::OkStatus();
    co_return MissingChunksError(payload.size() - payload.remaining(),
                                 payload.size());
  }

  // The client's shared memory, if it has some and they are worth it and fit.
  Task<absl::StatusOr<Sink*>> OpenSink(std::span<const TensorType> types,
                                       int64_t bytes,
                                       TimeSlice& slice) override {
    const MemoryPool& pool = scope_.frontend.engine.pool;
    for (const TensorType& type : types)
      wire::WriteType(type, *last_.header->add_results());
    if (arena_ != nullptr && bytes >= kSmallestShared &&
        bytes <= pool.limit_bytes()) {
      int64_t size = 0;
      for (const TensorType& type : types)
        size += wire::SpaceInBlock(type.byte_size());
      block_ = co_await arena_->Acquire(size, slice);
    }
    if (block_ != nullptr)
      co_return &in_block_.emplace(block_->memory.bytes(),
                                   wire::kBlockAlignment);
    co_await slice.Spend(CostOfBytes(bytes));
    co_return &in_chunks_.emplace(messages_, pool, bytes, last_);
  }

  // Once the request has succeeded.
  void LendResults() {
    if (block_ == nullptr) return;
    arena_->Lend(block_);
    last_.header->mutable_outcome()->set_result_block(block_->id);
  }

 private:
  absl::Status TakeChunk(wire::Payload& payload) {
    const wire::Chunk chunk = std::exchange(chunk_, {});
    for (const auto& piece : chunk.pieces) {
      if (payload.Fill(piece)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("the chunks have more than the ", payload.size(),
                       " bytes that the streamed inputs take"));
    }
    return absl::OkStatus();
  }

  Task<absl::Status> ReadChunk() {
    if (const bool received = co_await messages_.Read(); !received) {
      // The read also fails if the client has gone, which gRPC reports next.
      co_await scope_.call.Sleep(std::chrono::milliseconds(10));
      GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(scope_.call.stop));
      co_return absl::InvalidArgumentError(
          "the stream ended after a message that set `more`");
    }
    v1::RunStreamRequest header;
    GATHERD_CO_ASSIGN_OR_RETURN(Parsed parsed, messages_.Parse(header));
    if (header.has_request()) {
      co_return absl::InvalidArgumentError(
          "a new request came after a message that set `more`");
    }
    chunk_ = std::move(parsed.chunk);
    co_return absl::OkStatus();
  }

  RequestScope& scope_;
  Messages& messages_;
  const v1::RunStreamRequest& first_;
  wire::Chunk chunk_;  // Read, but not yet taken.
  Arena* const arena_;
  LastMessage& last_;
  Arena::Hold block_;
  std::optional<MemorySink> in_block_;
  std::optional<ChunkSink> in_chunks_;
};

// Serves the request whose first message has been read, up to its last message.
Task<absl::Status> ServeRequest(RequestScope& scope, Messages& messages,
                                LastMessage& last) {
  co_await messages.PrepareToParse();
  const wire::Pooled<v1::RunStreamRequest> first;
  GATHERD_CO_ASSIGN_OR_RETURN(Parsed parsed, messages.Parse(*first));
  if (!first->has_request()) {
    co_return absl::InvalidArgumentError(
        "the first message of a request must set `request`");
  }
  GATHERD_CO_ASSIGN_OR_RETURN(const OpenedRequest opened,
                              OpenRequest(scope.frontend, first->request()));
  StreamCaller caller(scope, messages, *first, std::move(parsed.chunk),
                      opened.arena.get(), last);
  GATHERD_CO_ASSIGN_OR_RETURN(
      const Outcome outcome,
      co_await RunProgram(scope, opened.program, caller));
  caller.LendResults();
  WriteOutcome(opened.program, outcome, *last.header->mutable_outcome());
  co_return absl::OkStatus();
}

}  // namespace

Task<absl::Status> RunStream(Frontend& frontend, Call& call,
                             RawStream& stream) {
  Messages messages(frontend, call, stream);
  while (messages.status().ok()) {
    if (const bool received = co_await messages.Read(); !received) break;
    {
      RequestScope scope(frontend, call, "run");
      // A revoked token, or a drain, ends the stream.
      if (const absl::Status status = scope.Authorize(); !status.ok())
        co_return scope.Finish(status);
      LastMessage last;
      const absl::Status served = co_await ServeRequest(scope, messages, last);
      if (!served.ok()) {
        last.header->Clear();
        last.chunk = Buffer();
      }
      wire::WriteStatus(scope.Finish(served), *last.header->mutable_outcome());
      co_await messages.Write(*last.header, std::move(last.chunk));
    }
    // A request that failed early may still have messages on their way.
    for (v1::RunStreamRequest skipped; messages.more();) {
      if (const bool received = co_await messages.Read(); received)
        messages.Parse(skipped).IgnoreError();
    }
  }
  co_return messages.status();
}

}  // namespace gatherd
