#ifndef GATHERD_FILES_TENSOR_ALLOCATOR_H_
#define GATHERD_FILES_TENSOR_ALLOCATOR_H_

#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// Where the readers get the memory for a file's tensors.
class TensorAllocator {
 public:
  // `on_allocated` is told each tensor's size before its bytes are read.
  // NOLINTNEXTLINE(google-explicit-constructor): a pool is all that most need.
  TensorAllocator(MemoryPool pool, Sharing sharing = Sharing::kPrivate,
                  std::function<void(int64_t)> on_allocated = nullptr)
      : pool_(std::move(pool)),
        sharing_(sharing),
        on_allocated_(std::move(on_allocated)) {}

  absl::StatusOr<Tensor> Allocate(const TensorType& type) const {
    absl::StatusOr<Tensor> tensor = Tensor::Allocate(type, pool_, sharing_);
    if (tensor.ok() && on_allocated_) on_allocated_(tensor->buffer.size());
    return tensor;
  }

  const MemoryPool& pool() const { return pool_; }

 private:
  MemoryPool pool_;
  Sharing sharing_;
  std::function<void(int64_t)> on_allocated_;
};

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_ALLOCATOR_H_
