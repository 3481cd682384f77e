

#ifndef GATHERD_KERNELS_CUDA_DRIVER_SHARED_BLOCK_H_
#define GATHERD_KERNELS_CUDA_DRIVER_SHARED_BLOCK_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "kernels/cuda_driver/driver.h"

namespace gatherd::cuda_driver {

// One process's mapping of GPU memory that several may map. The memory lasts
// until every mapping and descriptor has gone, so no process's end harms the
// others. When it is destroyed, no kernel of this process may still use it.
class SharedBlock {
 public:
  // What the sizes of blocks are multiples of.
  static absl::StatusOr<int64_t> Granularity(const Api& api, int ordinal);

  // `api` must outlive the block.
  static absl::StatusOr<std::unique_ptr<SharedBlock>> Create(const Api& api,
                                                             int ordinal,
                                                             int64_t size);

  // Fails unless `fd` came from Export, for a block of this size on this GPU.
  static absl::StatusOr<std::unique_ptr<SharedBlock>> Import(const Api& api,
                                                             int ordinal,
                                                             int fd,
                                                             int64_t size);

  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  ~SharedBlock();

  absl::StatusOr<UniqueFd> Export() const;

  Address address() const { return address_; }
  int64_t size() const { return size_; }

 private:
  SharedBlock(const Api& api, Handle handle, int64_t size)
      : api_(api), handle_(handle), size_(size) {}

  absl::Status Map(int ordinal);

  const Api& api_;
  const Handle handle_;
  const int64_t size_;
  Address address_ = 0;
  bool mapped_ = false;
};

}  // namespace gatherd::cuda_driver

#endif  // GATHERD_KERNELS_CUDA_DRIVER_SHARED_BLOCK_H_
