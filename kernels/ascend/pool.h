// Device memory under a cap. CANN's allocator is slow, so freed blocks are kept
// for reuse.

#ifndef GATHERD_KERNELS_ASCEND_POOL_H_
#define GATHERD_KERNELS_ASCEND_POOL_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/ascend/context.h"

namespace gatherd::ascend {

class Pool;

struct ReturnToPool {
  Pool* pool = nullptr;
  int64_t footprint = 0;

  void operator()(std::byte* address) const;
};

// A device address. It may be reused at once, so no stream may still need it.
using Allocation = std::unique_ptr<std::byte, ReturnToPool>;

// Used and spare blocks together stay within the limit, counted in the pages
// that they take. Thread-safe. Outlives its allocations.
class Pool {
 public:
  // Freed memory beyond these goes back to the driver, for other processes.
  static constexpr int64_t kSpareBytes = int64_t{64} << 20;
  static constexpr size_t kSpareBlocks = 256;

  Pool(Context& context, int64_t limit) : context_(context), limit_(limit) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // `size` is above 0.
  absl::StatusOr<Allocation> Allocate(int64_t size);

  int64_t used() const;
  int64_t limit() const { return limit_; }

 private:
  friend ReturnToPool;

  struct Spare {
    Block block;
    int64_t footprint = 0;
  };

  // Counts `footprint` as used. Returns a spare block of that size, or null.
  absl::StatusOr<Block> Reserve(int64_t footprint);
  absl::StatusOr<Block> AllocateFresh(int64_t footprint);
  void Return(Block block, int64_t footprint);

  // Frees the oldest spare blocks, until at most `bytes` of them are left and
  // the limit is kept. Returns whether it freed any.
  bool Trim(int64_t bytes);

  Context& context_;
  const int64_t limit_;
  mutable Mutex mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Spare> spares_ ABSL_GUARDED_BY(mutex_);  // The newest first.
};

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_POOL_H_
