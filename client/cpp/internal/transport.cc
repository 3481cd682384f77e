#include "client/cpp/internal/transport.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "client/cpp/internal/input_block.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// Less crosses the socket as fast.
constexpr int64_t kSmallestSharedPayload = 16 << 10;

// A block is a second copy, and filling it can be neither timed out nor shown.
constexpr int64_t kLargestSharedPayload = 256 << 20;

bool SharesInputs(const Request& request) {
  return request.input_bytes >= kSmallestSharedPayload &&
         request.input_bytes <= kLargestSharedPayload &&
         request.strided.empty();
}

// Returns false if the result block cannot be had.
bool ViewResults(Arena& arena, const MemoryPool& pool, Answer& answer) {
  if (answer.outcome.result_block() == 0) return true;
  const std::optional<Buffer> block =
      arena.ViewResults(answer.outcome.result_block());
  for (int64_t offset = 0; Tensor& result : answer.results) {
    const int64_t size = result.type.byte_size();
    if (!block || size > block->size() - offset) return false;
    result.buffer = block->Part(offset, size);
    offset += wire::SpaceInBlock(size);
  }
  if (!block || !arena.IsHoarding(block->size())) return true;
  for (Tensor& result : answer.results) {
    const absl::StatusOr<Buffer> copy = pool.Allocate(result.buffer.size());
    if (!copy.ok()) break;  // The view serves as well.
    std::ranges::copy(result.buffer.bytes(), copy->data());
    result.buffer = *copy;
  }
  return true;
}

}  // namespace

Transport::Transport(const Endpoint& endpoint, bool shared_memory)
    : endpoint_(endpoint),
      results_(std::numeric_limits<int64_t>::max()),
      shared_memory_(shared_memory) {}

absl::StatusOr<Answer> Transport::Run(Request& request, Connection& connection,
                                      Patience& patience) {
  GATHERD_ASSIGN_OR_RETURN(const std::shared_ptr<Arena> arena,
                           CurrentArena(patience));
  const bool shares = arena != nullptr && ForkGuard::HasRoom();
  const auto with_arena = [&] {
    return RunShared(request, arena, connection, patience);
  };
  const auto any = [&]() -> absl::StatusOr<Answer> {
    if (shares) {
      if (auto answer = with_arena()) return *std::move(answer);
    }
    return Send(request, connection, patience);
  };
  if (!request.to && request.on_gpu.empty()) return any();
  return gpu_route_.Run(request, {shares ? arena.get() : nullptr, connection,
                                  patience, with_arena, any});
}

std::optional<absl::StatusOr<Answer>> Transport::RunShared(
    Request& request, const std::shared_ptr<Arena>& arena,
    Connection& connection, Patience& patience) {
  v1::RunRequest& program = *request.first->mutable_request();
  program.set_arena(arena->id());
  const absl::Cleanup restore = [&] { program.clear_arena(); };
  std::optional<InputBlock> inputs;
  absl::StatusOr<Arena::Block> block = Arena::Block();
  // Returns false if it got a block, but an index was too wide for it.
  const auto share = [&](bool narrow) {
    inputs.emplace(program, request.payload, narrow);
    block = arena->Borrow(inputs->size(), connection, patience);
    return !block.ok() || block->id == 0 ||
           inputs->Fill(block->id, block->memory.data());
  };
  if (SharesInputs(request) && !share(/*narrow=*/true)) {
    arena->KeepSpare(std::exchange(*block, {}));
    share(/*narrow=*/false);
  }
  absl::StatusOr<Answer> answer =
      block.ok() ? Send(request, connection, patience) : block.status();

  if (!connection.reusable()) {
    // With no answer, we cannot know which blocks the server thinks are ours.
    Discard(arena);
    return answer;
  }
  if (ReasonOf(answer.status()) == Reason::kSharedMemoryGone) {
    Discard(arena);
    return std::nullopt;
  }
  if (block.ok() && block->id != 0) {
    // The block itself may have taken the memory that was missing.
    if (ReasonOf(answer.status()) == Reason::kOutOfMemory) return std::nullopt;
    arena->KeepSpare(*std::move(block));
  }
  if (!answer.ok() || ViewResults(*arena, results_, *answer)) return answer;

  shared_memory_ = false;
  Discard(arena);
  if (answer->outcome.stored().empty()) return std::nullopt;
  return absl::ResourceExhaustedError(
      "the outputs were stored, but this process could not map the results");
}

absl::StatusOr<Answer> Transport::Send(const Request& request,
                                       Connection& connection,
                                       Patience& patience) {
  RunExchange exchange(request, results_, patience);
  GATHERD_RETURN_IF_ERROR(connection.Run(exchange, patience));
  return exchange.TakeAnswer();
}

absl::StatusOr<std::shared_ptr<Arena>> Transport::CurrentArena(
    Patience& patience) {
  if (!shared_memory_) return nullptr;
  if (const MutexLock lock(mutex_); arena_ != nullptr) return arena_;
  GATHERD_ASSIGN_OR_RETURN(std::shared_ptr<Arena> opened,
                           Arena::Open(endpoint_, patience));
  if (opened == nullptr) shared_memory_ = false;
  const MutexLock lock(mutex_);
  // Another thread may have been quicker.
  if (arena_ == nullptr) arena_.swap(opened);
  return arena_;
}

void Transport::Discard(const std::shared_ptr<Arena>& arena) {
  const MutexLock lock(mutex_);
  if (arena_ == arena) arena_.reset();
}

void Transport::Close() {
  results_.Trim();
  gpu_route_.Close();
  std::shared_ptr<Arena> closing;  // Outlives the lock.
  const MutexLock lock(mutex_);
  closing.swap(arena_);
}

void Transport::Restart() {
  const MutexLock lock(mutex_);
  arena_.reset();
  gpu_route_.Restart();
  // Some thread of the parent may have held the old one's lock.
  results_ = MemoryPool(results_.limit_bytes());
}

}  // namespace gatherd::internal
