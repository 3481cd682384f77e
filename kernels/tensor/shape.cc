#include "kernels/tensor/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace gatherd {

absl::StatusOr<int64_t> CheckedByteSize(DType dtype,
                                        std::span<const int64_t> shape) {
  GATHERD_RETURN_IF_ERROR(CheckLimit("dims", std::ssize(shape), kMaxRank,
                                     "the most that --max-rank allows"));
  int64_t bytes = WidthOf(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", FormatShape(shape), " has a negative extent"));
    }
    if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the size of ", NameOf(dtype), " ", FormatShape(shape),
                       " overflows 64 bits"));
    }
  }
  return std::ranges::contains(shape, 0) ? 0 : bytes;
}

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

Dims RowMajorStrides(const Shape& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (int axis = Rank(shape) - 1; axis >= 0; --axis) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return strides;
}

Dims Unravel(int64_t flat, const Shape& shape) {
  Dims position(shape.size());
  for (int axis = Rank(shape) - 1; axis >= 0 && flat > 0; --axis) {
    position[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return position;
}

std::string FormatShape(std::span<const int64_t> shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "),
                      shape.size() == 1 ? ",)" : ")");
}

}  // namespace gatherd
