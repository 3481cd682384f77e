// The one type that holds bytes, and the budget that they are allocated
// against.

#ifndef GATHERD_KERNELS_TENSOR_BUFFER_H_
#define GATHERD_KERNELS_TENSOR_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace gatherd {

class Block;

// A shared reference to host memory. Copies are cheap and see the same bytes.
class Buffer {
 public:
  Buffer() = default;

  // Refers to the caller's memory, which gatherd never writes to. With an
  // `owner` that keeps the bytes alive, a client sends them without copying.
  // Without one they need only outlive the call that they are passed to.
  static Buffer Borrow(std::span<const std::byte> bytes,
                       const std::shared_ptr<const void>& owner = nullptr);

  // Has a size but no data, for bytes that only a device holds.
  static Buffer Absent(int64_t size) { return {nullptr, size, nullptr}; }
  bool absent() const { return data_ == nullptr && size_ > 0; }

  // Maps the start of a memfd that another process allocated.
  enum class Access : uint8_t { kRead, kWrite };
  static absl::StatusOr<Buffer> Map(int fd, int64_t size, Access access);

  std::byte* data() const { return data_.get(); }
  int64_t size() const { return size_; }
  std::span<std::byte> bytes() const {
    return {data(), static_cast<size_t>(size_)};
  }

  // The `size` bytes from `offset` on, which must lie inside.
  Buffer Part(int64_t offset, int64_t size) const {
    return {{data_, data() + offset}, size, block_};
  }

  // The same bytes, kept alive by `owner`, which must hold a copy of this.
  Buffer OwnedBy(const std::shared_ptr<const void>& owner) const {
    return {{owner, data()}, size_, block_};
  }

  // Whether a copy of this object keeps the bytes alive.
  bool owns_bytes() const { return data_.use_count() > 0; }

  // The memfd's mapping that the bytes lie in, or null if they are private.
  Block* shared_block() const { return block_; }

  // The memfd that holds the bytes at offset 0, or else -1.
  int fd() const;

  // Whether a client can write to the bytes at any time.
  bool exported() const;

 private:
  friend class MemoryPool;

  Buffer(std::shared_ptr<std::byte> data, int64_t size, Block* block)
      : data_(std::move(data)), size_(size), block_(block) {}

  std::shared_ptr<std::byte> data_;
  int64_t size_ = 0;
  Block* block_ = nullptr;
};

enum class Sharing : uint8_t {
  kPrivate,   // On huge pages, if large.
  kShared,    // A memfd, sealed against resizing, that another process can map.
  kOutgoing,  // The same, for results only, since workers may write to it.
  kExported,  // A fresh memfd that is never reused, since a client may keep it.
};

// Allocates buffers within a budget. Large ones are kept for reuse, because
// faulting fresh pages in costs more than any kernel; those count against the
// budget too, and give way when it runs short.
//
// Thread-safe. Copies share one pool, and buffers may outlive all of them.
class MemoryPool {
 public:
  // Before it refuses, it calls `reclaim`, which may free buffers that others
  // cache.
  explicit MemoryPool(int64_t limit_bytes,
                      std::function<void()> reclaim = nullptr);

  // What a buffer of `size` bytes, less than 2^62, takes from the budget.
  static int64_t CapacityFor(int64_t size, Sharing sharing);

  // Returns `size` uninitialised bytes, aligned to a cache line, or
  // RESOURCE_EXHAUSTED.
  absl::StatusOr<Buffer> Allocate(int64_t size,
                                  Sharing sharing = Sharing::kPrivate) const;

  // Frees the buffers that are kept for reuse.
  void Trim() const;

  int64_t limit_bytes() const;

  // The bytes that live buffers hold, rounding included.
  int64_t bytes_in_use() const;

  // The sum of the sizes of all buffers so far.
  int64_t bytes_allocated() const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_BUFFER_H_
