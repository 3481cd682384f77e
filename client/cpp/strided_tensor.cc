#include "client/cpp/strided_tensor.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

namespace gatherd {
namespace {

// Widths are powers of two; a constant one makes each memcpy one move.
template <int64_t kWidth = 16>
void CopyRow(const std::byte* from, int64_t stride, int64_t count,
             int64_t width, std::byte* to) {
  if (stride == width) {
    std::memcpy(to, from, count * width);
  } else if (width == kWidth) {
    for (int64_t n = 0; n < count; ++n)
      std::memcpy(to + n * kWidth, from + n * stride, kWidth);
  } else if constexpr (kWidth > 1) {
    CopyRow<kWidth / 2>(from, stride, count, width, to);
  }
}

void SwapBytes(DType dtype, std::byte* begin, const std::byte* end) {
  const bool complex =
      dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const int64_t word = WidthOf(dtype) / (complex ? 2 : 1);
  for (; begin < end; begin += word) std::reverse(begin, begin + word);
}

}  // namespace

void StridedTensor::CopyTo(Range elements, std::byte* out) const {
  const int64_t width = WidthOf(type.dtype);
  const bool scalar = type.shape.empty();
  std::byte* next = out;
  while (elements.size() > 0) {
    const Dims position = Unravel(elements.begin, type.shape);
    const int64_t offset = std::inner_product(position.begin(), position.end(),
                                              strides.begin(), int64_t{0});
    const int64_t count = std::min(
        elements.size(), scalar ? 1 : type.shape.back() - position.back());
    CopyRow(first + offset, scalar ? 0 : strides.back(), count, width, next);
    next += count * width;
    elements.begin += count;
  }
  if (big_endian) SwapBytes(type.dtype, out, next);
}

}  // namespace gatherd
