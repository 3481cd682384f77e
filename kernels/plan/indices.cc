#include "kernels/plan/indices.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kernels/plan/parallel.h"

// Highway compiles the code below once per instruction set; the loops are
// written for the compiler to vectorise.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/plan/indices.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::HWY_NAMESPACE {
namespace {

// Negative unless 0 <= position < size. Sign bits are cheaper to combine than
// 64-bit comparisons, which SSE lacks.
HWY_INLINE int64_t SignIfOutside(int64_t position, int64_t size) {
  return position |
         static_cast<int64_t>(static_cast<uint64_t>(size - 1) - position);
}

bool AllInside(const int64_t* positions, Range range, int64_t size) {
  int64_t outside = 0;
  for (int64_t k = range.begin; k < range.end; ++k)
    outside |= SignIfOutside(positions[k], size);
  return outside >= 0;
}

template <typename T>
bool WidenAs(const Tensor& indices, Range range, const IndexedAxis& axis,
             int64_t* HWY_RESTRICT out) {
  const T* HWY_RESTRICT in = indices.values<const T>().data();
  const int64_t size = axis.size;
  // A uint64 past 2^63 reads as negative, and must stay so.
  const int64_t wrap = std::is_signed_v<T> && axis.wraps ? size : 0;
  int64_t outside = 0;
  for (int64_t k = range.begin; k < range.end; ++k) {
    const auto index =
        static_cast<int64_t>(in[k]);  // NOLINT(bugprone-signed-char-misuse)
    out[k] = index + (index < 0 ? wrap : 0);
    outside |= SignIfOutside(out[k], size);
  }
  return outside >= 0;
}

// Widens and wraps a range of indices. Returns whether all are then inside.
bool Widen(const Tensor& indices, Range range, const IndexedAxis& axis,
           int64_t* out) {
  switch (indices.dtype()) {
    case DType::kInt8:
      return WidenAs<int8_t>(indices, range, axis, out);
    case DType::kInt16:
      return WidenAs<int16_t>(indices, range, axis, out);
    case DType::kInt32:
      return WidenAs<int32_t>(indices, range, axis, out);
    case DType::kInt64:
      return WidenAs<int64_t>(indices, range, axis, out);
    case DType::kUint8:
      return WidenAs<uint8_t>(indices, range, axis, out);
    case DType::kUint16:
      return WidenAs<uint16_t>(indices, range, axis, out);
    case DType::kUint32:
      return WidenAs<uint32_t>(indices, range, axis, out);
    default:
      return WidenAs<uint64_t>(indices, range, axis, out);
  }
}

}  // namespace
}  // namespace gatherd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd {
namespace {

HWY_EXPORT(AllInside);
HWY_EXPORT(Widen);

bool ParallelAll(int64_t count, absl::FunctionRef<bool(Range)> holds) {
  std::atomic<bool> all = true;
  ParallelFor({0, count}, /*grain=*/1 << 15, [&](Range range) {
    if (!holds(range)) all = false;
  });
  return all;
}

absl::Status RangeError(const IndexedAxis& axis, const Dims& element,
                        const absl::AlphaNum& value, bool negative) {
  std::string name =
      axis.key_item ? absl::StrCat("key[", *axis.key_item, "]") : "index";
  if (!element.empty())
    absl::StrAppend(&name, "[", absl::StrJoin(element, ", "), "]");
  return absl::OutOfRangeError(absl::StrCat(
      name, " is ", value, ", but dim ", axis.dim, " has size ", axis.size,
      negative && !axis.wraps
          ? " and negative indices do not wrap under PyTorch's convention"
          : ""));
}

// Describes the first of the widened and wrapped `positions` that is outside.
absl::Status FirstRangeError(const Tensor& indices, const int64_t* positions,
                             const IndexedAxis& axis) {
  int64_t bad = 0;
  while (positions[bad] >= 0 && positions[bad] < axis.size) ++bad;
  const Dims element = Unravel(bad, indices.shape());
  const int64_t position = positions[bad];
  if (indices.dtype() == DType::kUint64) {
    return RangeError(axis, element, static_cast<uint64_t>(position), false);
  }
  const bool wrapped = position < 0 && axis.wraps;
  return RangeError(axis, element, wrapped ? position - axis.size : position,
                    position < 0);
}

}  // namespace

absl::StatusOr<int64_t> CheckIndex(int64_t index, const IndexedAxis& axis) {
  const int64_t position = index < 0 && axis.wraps ? index + axis.size : index;
  if (position < 0 || position >= axis.size)
    return RangeError(axis, {}, index, index < 0);
  return position;
}

absl::StatusOr<Buffer> CheckIndices(const Tensor& indices,
                                    const IndexedAxis& axis,
                                    const MemoryPool& pool) {
  const int64_t count = ElementCount(indices.shape());
  const auto inside = [&](Range range) {
    return HWY_DYNAMIC_DISPATCH(AllInside)(
        indices.values<const int64_t>().data(), range, axis.size);
  };
  if (WidthOf(indices.dtype()) == sizeof(int64_t) && ParallelAll(count, inside))
    return indices.buffer;

  GATHERD_ASSIGN_OR_RETURN(const Tensor widened,
                           Tensor::Allocate({DType::kInt64, {count}}, pool));
  int64_t* positions = widened.values<int64_t>().data();
  const auto widen = [&](Range range) {
    return HWY_DYNAMIC_DISPATCH(Widen)(indices, range, axis, positions);
  };
  if (!ParallelAll(count, widen))
    return FirstRangeError(indices, positions, axis);
  return widened.buffer;
}

}  // namespace gatherd
#endif  // HWY_ONCE
