#include "kernels/tensor/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <iterator>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/status.h"
#include "kernels/tensor/block.h"

namespace gatherd {
namespace {

constexpr int64_t kCacheLine = 64;

}  // namespace

Buffer Buffer::Borrow(std::span<const std::byte> bytes,
                      const std::shared_ptr<const void>& owner) {
  return {
      std::shared_ptr<std::byte>(owner, const_cast<std::byte*>(bytes.data())),
      std::ssize(bytes), nullptr};
}

absl::StatusOr<Buffer> Buffer::Map(int fd, int64_t size, Access access) {
  const int protection =
      access == Access::kWrite ? PROT_READ | PROT_WRITE : PROT_READ;
  // Mapping all pages at once is several times as fast as faulting them in.
  void* data = MapAligned(size, protection, MAP_SHARED | MAP_POPULATE, fd);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot map ", size, " bytes of shared memory"));
  }
  const auto unmap = [size](std::byte* mapped) { munmap(mapped, size); };
  return Buffer({static_cast<std::byte*>(data), unmap}, size, nullptr);
}

int Buffer::fd() const {
  return block_ != nullptr && block_->data() == data() ? block_->fd() : -1;
}

bool Buffer::exported() const {
  return block_ != nullptr && block_->sharing() == Sharing::kExported;
}

class MemoryPool::State {
 public:
  State(int64_t limit, std::function<void()> reclaim)
      : limit_(std::min(limit, kLargestLimit)), reclaim_(std::move(reclaim)) {}

  // Takes `capacity` from the budget, for a buffer of `size` bytes. Yields an
  // idle block for it, or else null.
  absl::StatusOr<std::unique_ptr<Block>> Charge(int64_t size, int64_t capacity,
                                                Sharing sharing) {
    absl::StatusOr<std::unique_ptr<Block>> idle =
        TryCharge(size, capacity, sharing);
    if (idle.ok() || reclaim_ == nullptr || size > limit_) return idle;
    reclaim_();
    return TryCharge(size, capacity, sharing);
  }

  void Refund(int64_t capacity) {
    const MutexLock lock(mutex_);
    in_use_ -= capacity;
  }

  void Release(std::unique_ptr<Block> block) {
    const int64_t capacity = block->capacity();
    if (block->sharing() == Sharing::kExported || capacity > kMaxIdleBytes) {
      block.reset();
      Refund(capacity);
      return;
    }
    Blocks evicted;
    const MutexLock lock(mutex_);
    in_use_ -= capacity;
    idle_bytes_ += capacity;
    idle_.push_front(std::move(block));
    evicted = EvictDownTo(kMaxIdleBytes);
  }

  void Trim() {
    Blocks evicted;
    const MutexLock lock(mutex_);
    evicted = EvictDownTo(0);
  }

  int64_t limit() const { return limit_; }
  std::atomic<int64_t>& allocated() { return allocated_; }

  int64_t in_use() {
    const MutexLock lock(mutex_);
    return in_use_;
  }

 private:
  using Blocks = std::vector<std::unique_ptr<Block>>;

  static constexpr int64_t kLargestLimit = int64_t{1} << 61;
  static constexpr int64_t kMaxIdleBytes = int64_t{512} << 20;
  static constexpr size_t kMaxIdleBlocks = 128;

  absl::StatusOr<std::unique_ptr<Block>> TryCharge(int64_t size,
                                                   int64_t capacity,
                                                   Sharing sharing) {
    Blocks evicted;  // Outlives the lock, so that munmap runs outside it.
    const MutexLock lock(mutex_);
    if (capacity >= Block::kSmallest) {
      if (std::unique_ptr<Block> block = TakeIdle(capacity, sharing))
        return block;
    }
    if (capacity > limit_ - in_use_) {
      return OutOfMemoryError(absl::StrCat(
          "cannot allocate ", size, " bytes: ", in_use_,
          " are in use and the memory limit is ", limit_, " (--memory-limit)"));
    }
    in_use_ += capacity;
    evicted = EvictDownTo(limit_ - in_use_);
    return nullptr;
  }

  // Takes the most recently used block that wastes at most a quarter.
  std::unique_ptr<Block> TakeIdle(int64_t capacity, Sharing sharing)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = std::ranges::find_if(idle_, [&](const auto& block) {
      return block->sharing() == sharing && block->capacity() >= capacity &&
             block->capacity() <= capacity + capacity / 4;
    });
    if (found == idle_.end()) return nullptr;
    std::unique_ptr<Block> block = std::move(*found);
    idle_.erase(found);
    idle_bytes_ -= block->capacity();
    in_use_ += block->capacity();
    return block;
  }

  Blocks EvictDownTo(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Blocks evicted;
    while (idle_bytes_ > bytes || idle_.size() > kMaxIdleBlocks) {
      idle_bytes_ -= idle_.back()->capacity();
      evicted.push_back(std::move(idle_.back()));
      idle_.pop_back();
    }
    return evicted;
  }

  const int64_t limit_;
  const std::function<void()> reclaim_;
  std::atomic<int64_t> allocated_ = 0;
  Mutex mutex_;
  int64_t in_use_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<std::unique_ptr<Block>> idle_
      ABSL_GUARDED_BY(mutex_);  // Most recently used first.
};

MemoryPool::MemoryPool(int64_t limit_bytes, std::function<void()> reclaim)
    : state_(std::make_shared<State>(limit_bytes, std::move(reclaim))) {}

int64_t MemoryPool::CapacityFor(int64_t size, Sharing sharing) {
  if (sharing != Sharing::kPrivate || size >= Block::kSmallest)
    return Block::CapacityFor(size);
  return (std::max<int64_t>(size, 1) + kCacheLine - 1) / kCacheLine *
         kCacheLine;
}

absl::StatusOr<Buffer> MemoryPool::Allocate(int64_t size,
                                            Sharing sharing) const {
  const int64_t capacity =
      CapacityFor(std::min(size, state_->limit() + 1), sharing);
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<Block> block,
                           state_->Charge(size, capacity, sharing));
  if (capacity < Block::kSmallest) {
    // Aligned here, since glibc takes several times as long to do that.
    size_t room = capacity + kCacheLine - 1;
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    auto memory = std::make_unique_for_overwrite<std::byte[]>(room);
    void* data = memory.get();
    std::align(kCacheLine, capacity, data, room);
    auto release = [state = state_, capacity,
                    memory = std::move(memory)](std::byte*) mutable {
      memory.reset();
      state->Refund(capacity);
    };
    state_->allocated() += size;
    return Buffer({static_cast<std::byte*>(data), std::move(release)}, size,
                  nullptr);
  }
  if (block == nullptr) {
    absl::StatusOr<std::unique_ptr<Block>> fresh =
        Block::Create(capacity, sharing);
    if (!fresh.ok()) state_->Refund(capacity);
    GATHERD_ASSIGN_OR_RETURN(block, std::move(fresh));
  }
  state_->allocated() += size;
  std::byte* data = block->data();
  Block* const shared = sharing == Sharing::kPrivate ? nullptr : block.get();
  auto release = [state = state_, block = std::move(block)](
                     std::byte*) mutable { state->Release(std::move(block)); };
  return Buffer(std::shared_ptr<std::byte>(data, std::move(release)), size,
                shared);
}

void MemoryPool::Trim() const { state_->Trim(); }

int64_t MemoryPool::limit_bytes() const { return state_->limit(); }

int64_t MemoryPool::bytes_allocated() const { return state_->allocated(); }

int64_t MemoryPool::bytes_in_use() const { return state_->in_use(); }

}  // namespace gatherd
