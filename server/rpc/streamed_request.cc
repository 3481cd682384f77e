#include "server/rpc/streamed_request.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"
#include "server/async/waiter.h"
#include "server/rpc/program_messages.h"
#include "server/rpc/run.h"

namespace gatherd {
namespace {

// What an accelerator computes at a time, for several chunks. Less would not
// fill it.
constexpr int64_t kAcceleratorBatch = 4 * wire::kChunkBytes;

// Writes whole chunks from the front of `last` until at most one is left. The
// first takes the results' types with it.
Task<bool> WriteLeading(Conversation& conversation, LastMessage& last) {
  Buffer& bytes = last.chunk;
  while (bytes.size() > wire::kChunkBytes) {
    v1::RunStreamResponse leading;
    leading.mutable_results()->Swap(last.header.mutable_results());
    const bool open =
        co_await conversation.Write(leading, bytes.Part(0, wire::kChunkBytes));
    if (!open) co_return false;
    bytes = bytes.Part(wire::kChunkBytes, bytes.size() - wire::kChunkBytes);
  }
  co_return true;
}

// Sends results chunk by chunk, all but the one that stays in `last`.
class ChunkSink final : public Sink {
 public:
  ChunkSink(Conversation& conversation, const MemoryPool& pool, int64_t bytes,
            bool accelerated, LastMessage& last)
      : conversation_(conversation),
        pool_(pool),
        left_(bytes),
        batches_(accelerated && bytes >= kAcceleratorBatch),
        last_(last) {}

  Task<absl::StatusOr<Destination>> NextPart(int64_t bytes,
                                             int64_t width) override {
    if (IsFull(width)) {
      if (last_.chunk.size() > 0) GATHERD_CO_RETURN_IF_ERROR(co_await Send());
      GATHERD_CO_ASSIGN_OR_RETURN(room_, NewRoom());
    }
    const int64_t filled = last_.chunk.size();
    const int64_t size =
        std::min(bytes, (room_.size() - filled) / width * width);
    last_.chunk = room_.Part(0, filled + size);
    left_ -= size;
    co_return room_.Part(filled, size);
  }

  bool IsFull(int64_t width) const override {
    return room_.size() - last_.chunk.size() < width;
  }

 private:
  absl::StatusOr<Buffer> NewRoom() {
    if (batches_) {
      // Of one size, so that the pool keeps returning blocks that are pinned.
      absl::StatusOr<Buffer> room =
          pool_.Allocate(kAcceleratorBatch, Sharing::kOutgoing);
      if (room.ok()) return room;
      batches_ = false;  // Admission leaves room for plain chunks only.
    }
    // The client idles until the first chunk, and the server after the last.
    return pool_.Allocate(std::min(wire::kChunkBytes / (bulk_ ? 1 : 2), left_));
  }

  Task<absl::Status> Send() {
    room_ = Buffer();
    if (last_.chunk.size() > wire::kChunkBytes)
      co_await WriteLeading(conversation_, last_);
    const bool open = co_await conversation_.Write(
        last_.header, std::exchange(last_.chunk, {}));
    if (!open) co_return absl::CancelledError("the client has gone");
    last_.header.Clear();
    // Or a small call that needs this core waits for the scheduler's tick.
    if (bulk_) std::this_thread::yield();
    co_return absl::OkStatus();
  }

  Conversation& conversation_;
  const MemoryPool& pool_;
  int64_t left_;
  const bool bulk_ = left_ > 4 * wire::kChunkBytes;
  bool batches_;
  LastMessage& last_;
  Buffer room_;  // The chunk is the start of this.
};

// One request on the stream, from its first message on.
class StreamCaller final : public Caller {
 public:
  StreamCaller(RequestScope& scope, Conversation& conversation,
               const v1::RunStreamRequest& first, wire::Chunk first_chunk,
               const OpenedRequest& opened, LastMessage& last)
      : scope_(scope),
        conversation_(conversation),
        first_(first),
        chunk_(std::move(first_chunk)),
        arena_(opened.arena.get()),
        gpu_(opened.gpu),
        last_(last) {}

  int64_t BytesHeldWhileWaiting() const override {
    return 2 * static_cast<int64_t>(first_.ByteSizeLong()) +
           conversation_.BytesBuffered();
  }

  Task<absl::Status> Receive(std::span<const Buffer> inputs) override {
    wire::Payload payload;
    for (const Buffer& input : inputs) payload.Append(input);
    GATHERD_CO_RETURN_IF_ERROR(AddChunk(std::exchange(chunk_, {}), payload));
    if (first_.more())
      GATHERD_CO_RETURN_IF_ERROR(co_await conversation_.ReceiveRest(payload));
    if (payload.remaining() == 0) co_return absl::OkStatus();
    co_return MissingChunksError(payload.size() - payload.remaining(),
                                 payload.size());
  }

  // The client's GPU if it asks for that. Or else its shared memory, if it has
  // some and the results are worth it and fit.
  Task<absl::StatusOr<Sink*>> OpenSink(std::span<const TensorType> types,
                                       int64_t bytes, bool accelerated,
                                       TimeSlice& slice) override {
    const MemoryPool& pool = scope_.frontend.engine.pool;
    for (const TensorType& type : types)
      wire::WriteType(type, *last_.header.add_results());
    if (gpu_ && gpu_->takes_results() && bytes > 0)
      co_return OpenGpuSink(SpaceInBlock(types));
    if (arena_ != nullptr && bytes >= wire::kSmallestSharedResult &&
        bytes <= pool.limit_bytes())
      block_ = co_await arena_->Acquire(SpaceInBlock(types), slice);
    if (block_ != nullptr)
      co_return &in_block_.emplace(block_->memory.OwnedBy(block_),
                                   wire::kBlockAlignment);
    if (bytes > wire::kFullBatchBytes)
      GATHERD_CO_RETURN_IF_ERROR(co_await conversation_.AwaitTurnForBulk());
    co_await slice.Spend(CostOfBytes(bytes));
    co_return &in_chunks_.emplace(conversation_, pool, bytes, accelerated,
                                  last_);
  }

  // Set if the job was ended because no offer fits.
  std::optional<int64_t> gpu_bytes_needed() const { return gpu_bytes_needed_; }

  // Once the request has succeeded.
  void LendResults() {
    if (gpu_offer_) last_.header.mutable_outcome()->set_gpu_offer(*gpu_offer_);
    if (block_ == nullptr) return;
    arena_->Lend(block_);
    last_.header.mutable_outcome()->set_result_block(block_->id);
  }

 private:
  // Saturates, since no block is that large.
  static int64_t SpaceInBlock(std::span<const TensorType> types) {
    constexpr int64_t kLargest = int64_t{1} << 61;
    int64_t size = 0;
    for (const TensorType& type : types) {
      size = std::min(
          size + wire::SpaceInBlock(std::min(type.byte_size(), kLargest)),
          kLargest);
    }
    return size;
  }

  absl::StatusOr<Sink*> OpenGpuSink(int64_t size) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the caller checks.
    GATHERD_ASSIGN_OR_RETURN(auto offer, gpu_->ChooseOffer(size));
    if (!offer) {
      gpu_bytes_needed_ = size;
      return absl::AbortedError("no offer fits");
    }
    gpu_offer_ = offer->first;
    return &on_gpu_.emplace(std::move(offer->second), wire::kBlockAlignment);
  }

  RequestScope& scope_;
  Conversation& conversation_;
  const v1::RunStreamRequest& first_;
  wire::Chunk chunk_;  // Read, but not yet taken.
  Arena* const arena_;
  const std::optional<GpuSlots>& gpu_;
  LastMessage& last_;
  Arena::Hold block_;
  std::optional<MemorySink> in_block_;
  std::optional<ChunkSink> in_chunks_;
  std::optional<SlotSink> on_gpu_;
  std::optional<int> gpu_offer_;
  std::optional<int64_t> gpu_bytes_needed_;
};

}  // namespace

absl::Status AddChunk(const wire::Chunk& chunk, wire::Payload& payload) {
  for (const auto& piece : chunk.pieces) {
    if (payload.Fill(piece)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the chunks have more than the ", payload.size(),
                     " bytes that the streamed inputs take"));
  }
  return absl::OkStatus();
}

Task<absl::Status> WhyCutShort(Call& call) {
  // A read also fails if the client has gone, which gRPC reports next.
  co_await call.Sleep(std::chrono::milliseconds(10));
  GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(call.stop));
  co_return absl::InvalidArgumentError(
      "the stream ended after a message that set `more`");
}

Task<absl::Status> ServeRequest(RequestScope& scope, Conversation& conversation,
                                const v1::RunStreamRequest& first,
                                wire::Chunk first_chunk, LastMessage& last) {
  if (!first.has_request()) {
    co_return absl::InvalidArgumentError(
        "the first message of a request must set `request`");
  }
  GATHERD_CO_ASSIGN_OR_RETURN(const OpenedRequest opened,
                              OpenRequest(scope.frontend, first.request()));
  StreamCaller caller(scope, conversation, first, std::move(first_chunk),
                      opened, last);
  const absl::StatusOr<Outcome> outcome =
      co_await RunProgram(scope, opened.program, caller);
  // That is how a client learns the size, so it is no failure.
  if (const std::optional<int64_t> needed = caller.gpu_bytes_needed()) {
    last.header.clear_results();
    last.header.mutable_outcome()->set_gpu_bytes_needed(*needed);
    co_return absl::OkStatus();
  }
  GATHERD_CO_RETURN_IF_ERROR(outcome.status());
  caller.LendResults();
  WriteOutcome(opened.program, *outcome, *last.header.mutable_outcome());
  if (last.chunk.size() > wire::kChunkBytes)
    co_await WriteLeading(conversation, last);
  co_return absl::OkStatus();
}

void Conclude(const RequestScope& scope, const absl::Status& served,
              LastMessage& last) {
  if (!served.ok()) last = {};
  wire::WriteStatus(scope.Finish(served), *last.header.mutable_outcome());
}

}  // namespace gatherd
