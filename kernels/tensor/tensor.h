#ifndef GATHERD_KERNELS_TENSOR_TENSOR_H_
#define GATHERD_KERNELS_TENSOR_TENSOR_H_

#include <cstdint>
#include <iterator>
#include <ranges>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace gatherd {

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  // Needs a shape that has passed CheckedByteSize.
  int64_t byte_size() const { return ElementCount(shape) * WidthOf(dtype); }

  bool operator==(const TensorType&) const = default;
};

// Fails unless `type` is valid and takes exactly `bytes` bytes.
absl::Status CheckPayloadSize(const TensorType& type, int64_t bytes);

// A row-major, little-endian array in host memory. Copies share the bytes.
struct Tensor {
  TensorType type;
  Buffer buffer;

  // The elements are uninitialised.
  static absl::StatusOr<Tensor> Allocate(TensorType type,
                                         const MemoryPool& pool,
                                         Sharing sharing = Sharing::kPrivate);

  // Views a vector, array or span, which must outlive the view.
  template <std::ranges::contiguous_range Values>
  static Tensor View(const Values& values, Shape shape) {
    return {{DTypeOf<std::ranges::range_value_t<Values>>(), std::move(shape)},
            Buffer::Borrow(std::as_bytes(std::span(values)))};
  }
  template <std::ranges::contiguous_range Values>
  static Tensor View(const Values& values) {
    return View(values, {std::ssize(values)});
  }

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }

  // The bytes as elements of type T.
  template <typename T>
  std::span<T> values() const {
    return {reinterpret_cast<T*>(buffer.data()),
            buffer.bytes().size() / sizeof(T)};
  }
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_TENSOR_H_
