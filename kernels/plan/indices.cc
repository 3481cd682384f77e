#include "kernels/plan/indices.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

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

// Calls `visitor` with a pointer to the elements, of their own type.
HWY_INLINE auto VisitIntegers(const Tensor& indices, auto visitor) {
  switch (indices.dtype()) {
    case DType::kInt8:
      return visitor(indices.values<const int8_t>().data());
    case DType::kInt16:
      return visitor(indices.values<const int16_t>().data());
    case DType::kInt32:
      return visitor(indices.values<const int32_t>().data());
    case DType::kInt64:
      return visitor(indices.values<const int64_t>().data());
    case DType::kUint8:
      return visitor(indices.values<const uint8_t>().data());
    case DType::kUint16:
      return visitor(indices.values<const uint16_t>().data());
    case DType::kUint32:
      return visitor(indices.values<const uint32_t>().data());
    default:
      return visitor(indices.values<const uint64_t>().data());
  }
}

template <typename Entry>
HWY_INLINE bool AllBelow(const Entry* entries, Range range, int64_t size) {
  std::make_unsigned_t<Entry> highest = 0;
  for (int64_t k = range.begin; k < range.end; ++k)
    highest = HWY_MAX(highest, static_cast<decltype(highest)>(entries[k]));
  return static_cast<Entry>(highest) >= 0 && std::cmp_less(highest, size);
}

template <typename In, typename Out>
bool CopyAs(const In* HWY_RESTRICT in, Range range, const IndexedAxis& axis,
            Out* HWY_RESTRICT out) {
  constexpr int64_t kStretch = 1024;  // Stays in the L1 cache.
  // The narrowest type that holds both, since it fits more in a vector.
  using Index =
      std::conditional_t<std::cmp_less_equal(std::numeric_limits<In>::max(),
                                             std::numeric_limits<Out>::max()),
                         Out, int64_t>;
  using Position = std::make_unsigned_t<Index>;
  const auto size = static_cast<Position>(axis.size);
  // A uint64 past 2^63 reads as negative, and must stay so.
  const auto wrap =
      static_cast<Index>(std::is_signed_v<In> && axis.wraps ? axis.size : 0);
  bool inside = true;
  for (int64_t first = range.begin; first < range.end; first += kStretch) {
    const int64_t end = std::min(first + kStretch, range.end);
    for (int64_t k = first; k < end; ++k) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse)
      const auto index = static_cast<Index>(in[k]);
      const Position position = index + (index < 0 ? wrap : 0);
      out[k] = static_cast<Out>(HWY_MIN(position, size));
    }
    // Another process may be writing to `in`, so only the copy is judged.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    inside &= AllBelow(out, {first, end}, axis.size);
  }
  return inside;
}

bool LiesInside(const Table& table, Range range, int64_t size) {
  return table.Visit([&](const auto* entries)
                         HWY_ATTR { return AllBelow(entries, range, size); });
}

// Wraps a range of indices into `table`. Returns whether all are then inside.
bool CopyInside(const Tensor& indices, Range range, const IndexedAxis& axis,
                const Table& table) {
  std::byte* const out = table.buffer.data();
  return VisitIntegers(indices, [&](const auto* in) HWY_ATTR {
    return table.narrow
               ? CopyAs(in, range, axis, reinterpret_cast<int32_t*>(out))
               : CopyAs(in, range, axis, reinterpret_cast<int64_t*>(out));
  });
}

int64_t ValueAt(const Tensor& indices, int64_t n) {
  return VisitIntegers(
      indices, [n](const auto* in) { return static_cast<int64_t>(in[n]); });
}

}  // namespace
}  // namespace gatherd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd {
namespace {

HWY_EXPORT(CopyInside);
HWY_EXPORT(LiesInside);
HWY_EXPORT(ValueAt);

// Tests every part even after one has failed, since a test may fill a table.
bool HoldsForAll(int64_t count, absl::FunctionRef<bool(Range)> test) {
  std::atomic<bool> holds = true;
  ParallelFor({0, count}, /*grain=*/1 << 15, [&](Range range) {
    if (!test(range)) holds = false;
  });
  return holds;
}

template <typename Integer>
absl::Status RangeError(const IndexedAxis& axis, const Dims& element,
                        Integer value) {
  std::string name =
      axis.key_item ? absl::StrCat("key[", *axis.key_item, "]") : axis.name;
  if (!element.empty())
    absl::StrAppend(&name, "[", absl::StrJoin(element, ", "), "]");
  return absl::OutOfRangeError(absl::StrCat(
      name, " is ", value, ", but dim ", axis.dim, " has size ", axis.size,
      std::cmp_less(value, 0) && !axis.wraps
          ? absl::StrCat(" and ", axis.why_no_wrap)
          : ""));
}

}  // namespace

int64_t IntegerAt(const Tensor& integers, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(ValueAt)(integers, n);
}

absl::StatusOr<int64_t> CheckIndex(int64_t index, const IndexedAxis& axis) {
  const int64_t position = index < 0 && axis.wraps ? index + axis.size : index;
  if (position < 0 || position >= axis.size) return RangeError(axis, {}, index);
  return position;
}

absl::StatusOr<Table> CheckIndices(const Tensor& indices,
                                   const IndexedAxis& axis,
                                   const MemoryPool& pool, IndexBound* bound) {
  const int64_t count = ElementCount(indices.shape());
  Table table{indices.buffer, indices.dtype() == DType::kInt32};
  const auto lies_inside = [&](Range range) {
    return HWY_DYNAMIC_DISPATCH(LiesInside)(table, range, axis.size);
  };
  if ((table.narrow || indices.dtype() == DType::kInt64) &&
      !indices.buffer.exported()) {
    if (bound != nullptr && bound->Within(axis.size)) return table;
    if (HoldsForAll(count, lies_inside)) {
      if (bound != nullptr) bound->Note(axis.size);
      return table;
    }
  }

  table.narrow = axis.size <= std::numeric_limits<int32_t>::max();
  GATHERD_ASSIGN_OR_RETURN(table.buffer,
                           pool.Allocate(count * table.entry_width()));
  const auto copy_inside = [&](Range range) {
    return HWY_DYNAMIC_DISPATCH(CopyInside)(indices, range, axis, table);
  };
  if (HoldsForAll(count, copy_inside)) return table;

  int64_t bad = 0;
  while (table[bad] >= 0 && table[bad] < axis.size) ++bad;
  const Dims element = Unravel(bad, indices.shape());
  const int64_t value = IntegerAt(indices, bad);
  return indices.dtype() == DType::kUint64
             ? RangeError(axis, element, static_cast<uint64_t>(value))
             : RangeError(axis, element, value);
}

}  // namespace gatherd
#endif  // HWY_ONCE
