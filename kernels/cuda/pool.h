// Device memory: one of CUDA's stream-ordered pools, under a cap.

#ifndef GATHERD_KERNELS_CUDA_POOL_H_
#define GATHERD_KERNELS_CUDA_POOL_H_

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/handles.h"

namespace gatherd::cuda {

// All that kernels can read and write: our allocations, and clients' blocks.
class GpuMemory : public DeviceMemory {
 public:
  static const GpuMemory& Of(const DeviceMemory& memory) {
    return static_cast<const GpuMemory&>(memory);
  }

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 protected:
  GpuMemory(std::byte* data, int64_t size) : data_(data), size_(size) {}

 private:
  std::byte* data_;
  int64_t size_;
};

class Allocation;

// Keeps up to kSpareBytes of freed memory for reuse, and gives the rest back to
// the driver, for other processes. Thread-safe. Outlives its allocations.
class Pool {
 public:
  static constexpr int64_t kSpareBytes = int64_t{256} << 20;

  // The device must be the thread's current one.
  static absl::StatusOr<std::unique_ptr<Pool>> Create(int ordinal,
                                                      int64_t limit);

  Pool(OwnedPool pool, OwnedStream frees, int64_t limit)
      : pool_(std::move(pool)), frees_(std::move(frees)), limit_(limit) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Rounds `size` up to whole words, which is how kernels read. Other streams
  // may use the memory once `stream` has been synchronised.
  absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t size,
                                                       cudaStream_t stream);

  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }

 private:
  friend class Allocation;

  void Free(std::byte* data, int64_t size);

  OwnedPool pool_;
  OwnedStream frees_;  // An allocation may outlive the stream that made it.
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

// When it is destroyed, no stream may have unfinished work that involves it.
class Allocation final : public GpuMemory {
 public:
  Allocation(Pool& pool, std::byte* data, int64_t size)
      : GpuMemory(data, size), pool_(pool) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() override { pool_.Free(data(), size()); }

 private:
  Pool& pool_;
};

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_POOL_H_
