#include "kernels/ascend/pool.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd::ascend {
namespace {

// What the vendor's allocator takes for `size` bytes.
int64_t Footprint(int64_t size) {
  const int64_t padded = size + acl::kPaddingBytes;
  const int64_t page = padded > (1 << 20) ? 2 << 20 : 4 << 10;
  return (padded + page - 1) / page * page;
}

}  // namespace

void ReturnToPool::operator()(std::byte* address) const {
  pool->Return(Block(address, {&pool->context_}), footprint);
}

// This may be a thread that has no stream.
Pool::~Pool() { context_.MakeCurrent().IgnoreError(); }

absl::StatusOr<Allocation> Pool::Allocate(int64_t size) {
  GATHERD_RETURN_IF_ERROR(context_.CheckNotPoisoned());
  const int64_t footprint = Footprint(size);
  GATHERD_ASSIGN_OR_RETURN(Block block, Reserve(footprint));
  if (block == nullptr) {
    GATHERD_ASSIGN_OR_RETURN(block, AllocateFresh(footprint));
  }
  return Allocation(block.release(), {this, footprint});
}

int64_t Pool::used() const {
  const MutexLock lock(mutex_);
  return used_;
}

absl::StatusOr<Block> Pool::Reserve(int64_t footprint) {
  const MutexLock lock(mutex_);
  if (footprint > limit_ - used_) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of device memory: ", footprint, " bytes are needed, but ", used_,
        " of the limit of ", limit_, " are in use"));
  }
  used_ += footprint;
  const auto spare = std::ranges::find(spares_, footprint, &Spare::footprint);
  if (spare == spares_.end()) return Block();
  Block block = std::move(spare->block);
  spares_.erase(spare);
  spare_bytes_ -= footprint;
  return block;
}

absl::StatusOr<Block> Pool::AllocateFresh(int64_t footprint) {
  Trim(kSpareBytes);
  // All of its pages, so that the block can serve any size that takes as many.
  const int64_t size = footprint - acl::kPaddingBytes;
  absl::StatusOr<Block> block = context_.Allocate(size);
  // Other processes may have filled the device.
  if (absl::IsResourceExhausted(block.status()) && Trim(0))
    block = context_.Allocate(size);
  if (!block.ok()) {
    const MutexLock lock(mutex_);
    used_ -= footprint;
  }
  return block;
}

void Pool::Return(Block block, int64_t footprint) {
  {
    const MutexLock lock(mutex_);
    used_ -= footprint;
    if (footprint > kSpareBytes) return;
    spares_.push_front({std::move(block), footprint});
    spare_bytes_ += footprint;
  }
  Trim(kSpareBytes);
}

bool Pool::Trim(int64_t bytes) {
  std::vector<Block> freed;  // Outlives the lock.
  const MutexLock lock(mutex_);
  while (spare_bytes_ > std::min(bytes, limit_ - used_) ||
         spares_.size() > kSpareBlocks) {
    spare_bytes_ -= spares_.back().footprint;
    freed.push_back(std::move(spares_.back().block));
    spares_.pop_back();
  }
  return !freed.empty();
}

}  // namespace gatherd::ascend
