// Shapes, and the one place where their sizes are checked for overflow.

#ifndef GATHERD_KERNELS_TENSOR_SHAPE_H_
#define GATHERD_KERNELS_TENSOR_SHAPE_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"

namespace gatherd {

inline constexpr int kMaxRank = 64;

// One number per axis: extents, strides or a position.
using Dims = absl::InlinedVector<int64_t, 6>;
using Shape = Dims;

inline int Rank(const Dims& dims) { return static_cast<int>(dims.size()); }

// The bytes that a tensor takes. Fails on a rank past kMaxRank, a negative
// extent, or non-zero extents whose size overflows, even beside a zero.
absl::StatusOr<int64_t> CheckedByteSize(DType dtype,
                                        std::span<const int64_t> shape);

// The functions below need a shape that has passed CheckedByteSize.
int64_t ElementCount(const Shape& shape);

// Row-major strides in elements, with 0 for axes of extent 1, which broadcast.
Dims RowMajorStrides(const Shape& shape);

// The position of element number `flat`, which must exist.
Dims Unravel(int64_t flat, const Shape& shape);

// Formats as a Python tuple: "(3,)", "(2, 3)".
std::string FormatShape(std::span<const int64_t> shape);

// The half-open interval [begin, end) of a tensor's elements in row-major
// order.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_SHAPE_H_
