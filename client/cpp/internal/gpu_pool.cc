#include "client/cpp/internal/gpu_pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <ranges>
#include <thread>

#include "base/status.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

using wire::Notice;

// Past this, idle memory goes back to the driver.
constexpr int64_t kMaxIdleBytes = int64_t{1} << 30;

// With this many slots of a size waiting for the caller's kernels, the next
// call waits too, rather than take more memory.
constexpr size_t kMaxWaiting = 3;

// A fence on an idle GPU passes within this, and waiting for it is quicker than
// a request that has no slot to offer.
constexpr std::chrono::microseconds kFenceLatency{30};

// A server reads its arenas' notices once a second.
constexpr std::chrono::milliseconds kLongestRelease{1500};

}  // namespace

struct GpuPool::Block {
  Block(uint64_t id, Gpu::Block memory) : id(id), memory(std::move(memory)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (const auto socket = shared_on.load().lock())
      SendNotice(socket->get(), Notice{Notice::kForgetGpuBlock, id});
  }

  const uint64_t id;
  const Gpu::Block memory;
  std::atomic<Socket> shared_on;
};

uint64_t GpuPool::Slot::block_id() const { return block->id; }

Gpu::Address GpuPool::Slot::address() const {
  return block->memory->address() + offset;
}

absl::StatusOr<GpuPool::Slot> GpuPool::Take(int64_t size) {
  const int64_t slot_size = SlotSizeFor(size);
  std::optional<Idle> idle;
  {
    const MutexLock lock(mutex_);
    FenceReturned();
    Queue& queue = idle_[slot_size];
    if (IsReady(queue) ||
        (queue.size() >= kMaxWaiting && !queue.front().needs_fence))
      idle = Pop(queue);
  }
  if (idle) {
    if (idle->fence != nullptr)
      GATHERD_RETURN_IF_ERROR(gpu_->Await(idle->fence));
    return std::move(idle->slot);
  }
  absl::StatusOr<Slot> slot = Allocate(slot_size);
  if (!absl::IsResourceExhausted(slot.status()) || !TrimTo(0)) return slot;
  // The driver has that memory back only once the server has let go of it too,
  // and nothing says when.
  const auto give_up = std::chrono::steady_clock::now() + kLongestRelease;
  while (absl::IsResourceExhausted((slot = Allocate(slot_size)).status()) &&
         std::chrono::steady_clock::now() < give_up)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return slot;
}

std::vector<GpuPool::Slot> GpuPool::TakeOneOfEach() {
  std::vector<Slot> slots;
  const MutexLock lock(mutex_);
  FenceReturned();
  const auto give_up = std::chrono::steady_clock::now() + kFenceLatency;
  for (Queue& queue : std::views::values(idle_)) {
    if (queue.empty() || slots.size() == wire::kMaxGpuOffers) continue;
    bool ready = IsReady(queue);
    while (!ready && std::chrono::steady_clock::now() < give_up)
      ready = IsReady(queue);
    if (ready) slots.push_back(Pop(queue).slot);
  }
  return slots;
}

void GpuPool::GiveBack(Slot slot) { Put({std::move(slot)}); }

std::shared_ptr<const void> GpuPool::Lend(Slot slot) {
  struct Loan {
    std::shared_ptr<GpuPool> pool;
    Slot slot;
  };
  return {new Loan{shared_from_this(), std::move(slot)}, [](Loan* loan) {
            // A forked child must not enter its parent's CUDA.
            if (getpid() != loan->pool->process_) return;
            // The fence and the trim wait for the next call: this may be a
            // garbage collection in the middle of a graph capture, which they
            // would end.
            loan->pool->Put({std::move(loan->slot), /*needs_fence=*/true});
            delete loan;
          }};
}

absl::Status GpuPool::Share(const Slot& slot, const Socket& socket,
                            bool again) {
  Block& block = *slot.block;
  const std::shared_ptr<const UniqueFd> open = socket.lock();
  if (!again && block.shared_on.load().lock() == open) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(const UniqueFd fd, gpu_->Export(block.memory));
  const Notice notice{Notice::kNewGpuBlock, block.id, block.memory->size()};
  if (open == nullptr || !SendNotice(open->get(), notice, fd.get()))
    return absl::UnavailableError("the server takes no GPU memory");
  block.shared_on = socket;
  return absl::OkStatus();
}

void GpuPool::Trim() { TrimTo(kMaxIdleBytes); }

void GpuPool::Close() {
  closed_ = true;
  TrimTo(0);
}

// A power of two up to the size of a block, and then eight sizes per doubling.
int64_t GpuPool::SlotSizeFor(int64_t size) const {
  const auto bytes =
      static_cast<uint64_t>(std::max(size, wire::kSmallestGpuSlot));
  if (size <= gpu_->granularity())
    return static_cast<int64_t>(std::bit_ceil(bytes));
  const int64_t step = std::max(
      gpu_->granularity(), static_cast<int64_t>(std::bit_floor(bytes) / 8));
  return (size + step - 1) / step * step;
}

absl::StatusOr<GpuPool::Slot> GpuPool::Allocate(int64_t slot_size) {
  const int64_t size = std::max(slot_size, gpu_->granularity());
  GATHERD_ASSIGN_OR_RETURN(Gpu::Block memory, gpu_->NewBlock(size));
  // One arena may have blocks from the pools of several GPUs.
  const uint64_t id = uint64_t{++blocks_made_} << 16 | gpu_->ordinal();
  const auto block = std::make_shared<Block>(id, std::move(memory));
  for (int64_t offset = size - slot_size; offset > 0; offset -= slot_size)
    GiveBack({block, offset, slot_size});
  return Slot{block, 0, slot_size};
}

void GpuPool::Put(Idle idle) {
  {
    const MutexLock lock(mutex_);
    idle_bytes_ += idle.slot.size;
    Queue& queue = idle_[idle.slot.size];
    queue.insert(idle.needs_fence ? queue.end() : queue.begin(),
                 std::move(idle));
  }
  if (closed_) TrimTo(0);
}

// If that fails, the slots wait for the next call.
void GpuPool::FenceReturned() {
  Gpu::Fence fence;
  for (Queue& queue : std::views::values(idle_)) {
    for (Idle& idle : std::views::reverse(queue)) {
      if (!idle.needs_fence) break;
      if (fence == nullptr) fence = gpu_->NewFence().value_or(nullptr);
      if (fence == nullptr) return;
      idle.fence = fence;
      idle.needs_fence = false;
    }
  }
}

bool GpuPool::IsReady(const Queue& queue) const {
  if (queue.empty() || queue.front().needs_fence) return false;
  return queue.front().fence == nullptr || gpu_->HasPassed(queue.front().fence);
}

GpuPool::Idle GpuPool::Pop(Queue& queue) {
  Idle idle = std::move(queue.front());
  queue.pop_front();
  idle_bytes_ -= idle.slot.size;
  return idle;
}

bool GpuPool::TrimTo(int64_t bytes) {
  std::vector<Idle> freed;  // Outlives the lock, since freeing waits.
  const MutexLock lock(mutex_);
  for (Queue& queue : std::views::reverse(std::views::values(idle_))) {
    while (idle_bytes_ > bytes && !queue.empty()) freed.push_back(Pop(queue));
  }
  return !freed.empty();
}

}  // namespace gatherd::internal
