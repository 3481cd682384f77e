#ifndef GATHERD_CLIENT_CPP_STRIDED_TENSOR_H_
#define GATHERD_CLIENT_CPP_STRIDED_TENSOR_H_

#include <cstddef>
#include <memory>

#include "kernels/tensor/tensor.h"

namespace gatherd {

// An input in any layout. It is converted a chunk at a time as it is sent, so
// it may be a mapped file that is larger than memory.
struct StridedTensor {
  // Writes these elements as a Tensor would hold them.
  void CopyTo(Range elements, std::byte* out) const;

  TensorType type;
  const std::byte* first = nullptr;  // The element at position 0 of all axes.
  Dims strides;                      // In bytes; may be zero or negative.
  bool big_endian = false;
  std::shared_ptr<const void> owner = nullptr;  // Kept, if there is one.
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_STRIDED_TENSOR_H_
