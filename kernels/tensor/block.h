// Memory as the operating system hands it out. Only MemoryPool makes it.

#ifndef GATHERD_KERNELS_TENSOR_BLOCK_H_
#define GATHERD_KERNELS_TENSOR_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// As mmap, but null on failure, and aligned so that huge pages can back it.
void* MapAligned(int64_t size, int protection, int flags, int fd);

// Owns one mapping.
class Block {
 public:
  // A multiple of every page size. Below it, malloc's own free lists do well.
  static constexpr int64_t kSmallest = int64_t{64} << 10;

  // The capacity that serves a request for `size` bytes, which is below 2^62.
  static int64_t CapacityFor(int64_t size);

  // `capacity` comes from CapacityFor.
  static absl::StatusOr<std::unique_ptr<Block>> Create(int64_t capacity,
                                                       Sharing sharing);

  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  std::byte* data() const { return data_; }
  int64_t capacity() const { return capacity_; }
  Sharing sharing() const { return sharing_; }
  int fd() const { return fd_; }

  // What `user` knows of this block, such as that a worker has mapped it. It is
  // made on first use, and lasts as long as the block, however often a pool
  // reuses that. Thread-safe.
  std::shared_ptr<void> AttachmentOf(
      const void* user, absl::FunctionRef<std::shared_ptr<void>()> make);

 private:
  Block(int64_t capacity, Sharing sharing)
      : capacity_(capacity), sharing_(sharing) {}

  // Each returns null and leaves errno set if it fails.
  void* MapPrivate() const;
  void* MapShared();

  std::byte* data_ = nullptr;
  int64_t capacity_;
  Sharing sharing_;
  int fd_ = -1;
  Mutex mutex_;
  std::vector<std::pair<const void*, std::shared_ptr<void>>> attachments_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_BLOCK_H_
