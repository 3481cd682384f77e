#include "client/cpp/internal/transport.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "client/cpp/internal/input_block.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// A block is a second copy, and filling it can be neither timed out nor shown.
constexpr int64_t kLargestSharedPayload = 256 << 20;

bool SharesInputs(const Request& request) {
  return request.input_bytes >= kSmallestSharedPayload &&
         request.input_bytes <= kLargestSharedPayload &&
         request.strided.empty();
}

// Returns false if the result block cannot be had.
bool ViewResults(Arena& arena, const MemoryPool& pool, Answer& answer) {
  if (answer.outcome().result_block() == 0) return true;
  const std::optional<Buffer> block =
      arena.ViewResults(answer.outcome().result_block());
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

Task<absl::StatusOr<Answer>> Transport::Run(Request& request, Way way) {
  // A block would hold all of the results at once.
  if (request.stream != nullptr) way.control = nullptr;
  if ((way.control != nullptr && !request.is_small) || request.to ||
      !request.on_gpu.empty())
    return RunAnyWay(request, way);
  return way.connection.Run(request, results_, way.patience);
}

Task<absl::StatusOr<Answer>> Transport::RunAnyWay(Request& request, Way way) {
  std::shared_ptr<Arena> arena;
  if (way.control != nullptr) {
    GATHERD_CO_ASSIGN_OR_RETURN(arena, co_await CurrentArena(way));
    if (!ForkGuard::HasRoom()) arena.reset();
  }
  if (!request.to && request.on_gpu.empty())
    co_return co_await RunOnHost(request, arena, way);
  const auto with_arena = [&] { return RunShared(request, arena, way); };
  const auto any = [&] { return RunOnHost(request, arena, way); };
  const GpuRoute::Ways ways{arena.get(), way.connection, way.patience,
                            with_arena, any};
  co_return co_await gpu_route_.Run(request, ways);
}

Task<absl::StatusOr<Answer>> Transport::RunOnHost(
    Request& request, const std::shared_ptr<Arena>& arena, Way way) {
  if (arena != nullptr) {
    auto answer = co_await RunShared(request, arena, way);
    if (answer) co_return *std::move(answer);
  }
  co_return co_await way.connection.Run(request, results_, way.patience);
}

Task<std::optional<absl::StatusOr<Answer>>> Transport::RunShared(
    Request& request, const std::shared_ptr<Arena>& arena, Way way) {
  v1::RunRequest& program = *request.first->mutable_request();
  program.set_arena(arena->id());
  const absl::Cleanup restore = [&] { program.clear_arena(); };
  std::optional<InputBlock> inputs;
  absl::StatusOr<Arena::Block> block = Arena::Block();
  for (const bool narrow : {true, false}) {
    if (!SharesInputs(request)) break;
    inputs.emplace(program, request.payload, narrow);
    block =
        co_await arena->Borrow(inputs->size(), way.connection, way.patience);
    if (!block.ok() || block->id == 0 ||
        inputs->Fill(block->id, block->memory.data()))
      break;
    arena->KeepSpare(std::exchange(*block, {}));  // An index was too wide.
  }
  absl::StatusOr<Answer> answer;
  if (block.ok()) {
    answer = co_await way.connection.Run(request, results_, way.patience);
  } else {
    answer = block.status();
  }

  if (ReasonOf(answer.status()) == Reason::kSharedMemoryGone) {
    Discard(arena);
    co_return std::nullopt;
  }
  if (!WasAnswered(answer.status())) {
    // With no answer, we cannot know which blocks the server thinks are ours.
    if (block.ok()) arena->Quarantine(*std::move(block));
    Discard(arena);
    co_return std::move(answer);
  }
  if (block.ok() && block->id != 0) {
    // The block itself may have taken the memory that was missing.
    if (ReasonOf(answer.status()) == Reason::kOutOfMemory)
      co_return std::nullopt;
    arena->KeepSpare(*std::move(block));
  }
  if (!answer.ok() || ViewResults(*arena, results_, *answer))
    co_return std::move(answer);

  DoWithoutArena();
  Discard(arena);
  if (answer->outcome().stored().empty()) co_return std::nullopt;
  co_return absl::ResourceExhaustedError(
      "the outputs were stored, but this process could not map the results");
}

Task<absl::StatusOr<std::shared_ptr<Arena>>> Transport::CurrentArena(Way way) {
  if (const MutexLock lock(mutex_); arena_ != nullptr) co_return arena_;
  // Alone, so that many calls open one arena.
  GATHERD_CO_RETURN_IF_ERROR(
      co_await way.control->Enter(Connection::kPlaces, way.patience));
  const absl::Cleanup leave = [&] { way.control->Leave(Connection::kPlaces); };
  if (const MutexLock lock(mutex_);
      arena_ != nullptr || Clock::now() < no_arena_until_)
    co_return arena_;
  GATHERD_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Arena> opened,
                              co_await Arena::Open(*way.control, way.patience));
  if (opened == nullptr) DoWithoutArena();
  const MutexLock lock(mutex_);
  if (arena_ == nullptr) arena_ = opened;
  co_return arena_;
}

void Transport::Discard(const std::shared_ptr<Arena>& arena) {
  const MutexLock lock(mutex_);
  if (arena_ == arena) arena_.reset();
}

void Transport::DoWithoutArena() {
  const MutexLock lock(mutex_);
  no_arena_until_ = Clock::now() + std::chrono::seconds(1);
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
