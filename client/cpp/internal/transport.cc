#include "client/cpp/internal/transport.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// Asking for a block takes a round trip, in which this much could have been
// sent.
constexpr int64_t kSmallestSharedPayload = 256 << 10;

// A block is a second copy, and filling it can be neither timed out nor shown.
constexpr int64_t kLargestSharedPayload = 256 << 20;

// Copies the payload into a block and names that in the request, if one can be
// had. The buffer returned keeps it ours.
absl::StatusOr<Buffer> ShareInputs(Request& request, Arena& arena,
                                   Connection& connection, Patience& patience) {
  if (request.input_bytes < kSmallestSharedPayload ||
      request.input_bytes > kLargestSharedPayload || !request.strided.empty())
    return Buffer();
  v1::LendBlockRequest ask;
  ask.set_arena(arena.id());
  for (const Buffer& input : request.payload.buffers())
    ask.set_size(ask.size() + wire::SpaceInBlock(input.size()));
  v1::LendBlockResponse lent;
  SingleExchange exchange(ask, lent);
  GATHERD_RETURN_IF_ERROR(connection.Call("LendBlock", exchange, patience));
  if (lent.block() == 0) return Buffer();

  const std::optional<Buffer> block =
      arena.View(lent.block(), Arena::Use::kInputs);
  if (!block || block->size() < ask.size())
    return absl::FailedPreconditionError("the block did not arrive");
  for (std::byte* next = block->data();
       const Buffer& input : request.payload.buffers()) {
    std::ranges::copy(input.bytes(), next);
    next += wire::SpaceInBlock(input.size());
  }
  request.first->mutable_request()->set_input_block(lent.block());
  return *block;
}

// Returns false if the result block cannot be had.
bool ViewResults(Arena& arena, const MemoryPool& pool, Answer& answer) {
  if (answer.outcome.result_block() == 0) return true;
  const std::optional<Buffer> block =
      arena.View(answer.outcome.result_block(), Arena::Use::kResults);
  for (int64_t offset = 0; Tensor & result : answer.results) {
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
  if (arena != nullptr && ForkGuard::HasRoom()) {
    if (auto answer = RunShared(request, arena, connection, patience))
      return *std::move(answer);
  }
  return Exchange(request, connection, patience);
}

std::optional<absl::StatusOr<Answer>> Transport::RunShared(
    Request& request, const std::shared_ptr<Arena>& arena,
    Connection& connection, Patience& patience) {
  v1::RunRequest& program = *request.first->mutable_request();
  program.set_arena(arena->id());
  const absl::Cleanup restore = [&] {
    program.clear_arena();
    program.clear_input_block();
  };
  const absl::StatusOr<Buffer> inputs =
      ShareInputs(request, *arena, connection, patience);
  absl::StatusOr<Answer> answer =
      inputs.ok() ? Exchange(request, connection, patience) : inputs.status();

  if (!connection.reusable()) {
    // With no answer, we cannot know which blocks the server thinks are ours.
    Discard(arena);
    return answer;
  }
  if (absl::IsFailedPrecondition(answer.status())) {
    Discard(arena);
    return std::nullopt;
  }
  // The block itself may have taken the memory that was missing.
  if (absl::IsResourceExhausted(answer.status()) && program.input_block() != 0)
    return std::nullopt;
  if (!answer.ok() || ViewResults(*arena, results_, *answer)) return answer;

  shared_memory_ = false;
  Discard(arena);
  if (answer->outcome.stored().empty()) return std::nullopt;
  return absl::ResourceExhaustedError(
      "the outputs were stored, but this process could not map the results");
}

absl::StatusOr<Answer> Transport::Exchange(const Request& request,
                                           Connection& connection,
                                           Patience& patience) {
  RunExchange exchange(request, results_, patience);
  GATHERD_RETURN_IF_ERROR(connection.Run(exchange, patience));
  return exchange.TakeAnswer();
}

absl::StatusOr<std::shared_ptr<Arena>> Transport::CurrentArena(
    Patience& patience) {
  if (!shared_memory_) return nullptr;
  if (const std::lock_guard lock(mutex_); arena_ != nullptr) return arena_;
  GATHERD_ASSIGN_OR_RETURN(std::shared_ptr<Arena> opened,
                           Arena::Open(endpoint_, patience));
  if (opened == nullptr) shared_memory_ = false;
  const std::lock_guard lock(mutex_);
  // Another thread may have been quicker.
  if (arena_ == nullptr) arena_.swap(opened);
  return arena_;
}

void Transport::Discard(const std::shared_ptr<Arena>& arena) {
  const std::lock_guard lock(mutex_);
  if (arena_ == arena) arena_.reset();
}

void Transport::Close() {
  results_.Trim();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Arena> closing = std::move(arena_);
  lock.unlock();
}

void Transport::Restart() {
  arena_.reset();
  // Some thread of the parent may have held the old one's lock.
  results_ = MemoryPool(results_.limit_bytes());
}

}  // namespace gatherd::internal
