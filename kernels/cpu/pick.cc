#include "kernels/cpu/pick.h"

#include <algorithm>

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pick.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/stores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

// How far the fetching of entries and of rows runs ahead.
constexpr int64_t kLeadBytes = 4096;

// Elements between two rounds of prefetches.
constexpr int64_t kBurst = 32;

template <int64_t kWidth, typename Entry>
HWY_INLINE void PickAs(const uint8_t* source, const RowPicks& picks,
                       const Entry* entries, Range range, Stores stores,
                       uint8_t* out) {
  const int64_t count = picks.count;
  const int64_t step = picks.row_step;
  const int64_t pace = (step + count - 1) / count;  // Bytes for each element.
  int64_t column = range.begin % count;
  const uint8_t* row = source + picks.first_row + range.begin / count * step;
  const uint8_t* fetched = row + step;
  entries += picks.first_entry + range.begin;
  Stage stage(stores, out);
  for (int64_t left = range.size(); left > 0;) {
    const int64_t staged = std::min(left, kStageBytes / kWidth);
    uint8_t* to = stage.end();
    for (const Entry* const end = entries + staged; entries < end;) {
      const int64_t burst = std::min({end - entries, count - column, kBurst});
      const auto* const ahead = reinterpret_cast<const uint8_t*>(entries);
      for (size_t at = 0; at < burst * sizeof(Entry); at += kLine)
        Prefetch(ahead + kLeadBytes + at);
      column += burst;
      for (; fetched < row + step + kLeadBytes + column * pace;
           fetched += kLine)
        Prefetch(fetched);
      HWY_UNROLL(8)
      for (int64_t k = 0; k < burst; ++k)
        MoveFixed<kWidth>(row + entries[k] * kWidth, to + k * kWidth);
      entries += burst;
      to += burst * kWidth;
      if (column < count) continue;
      column = 0;
      row += step;
    }
    stage.Commit(staged * kWidth);
    left -= staged;
  }
}

void Pick(const std::byte* source, const RowPicks& picks, Range range,
          Stores stores, std::byte* out) {
  picks.table.Visit([&](const auto* entries) HWY_ATTR {
    const uint8_t* const from = Bytes(source);
    switch (picks.width) {
      case 1:
        return PickAs<1>(from, picks, entries, range, stores, Bytes(out));
      case 2:
        return PickAs<2>(from, picks, entries, range, stores, Bytes(out));
      case 4:
        return PickAs<4>(from, picks, entries, range, stores, Bytes(out));
      default:
        return PickAs<8>(from, picks, entries, range, stores, Bytes(out));
    }
  });
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(Pick);

std::optional<RowPicks> FindRowPicks(const Plan& plan) {
  constexpr int64_t kLongestRow = 64 << 10;
  constexpr int64_t kSparsest = 64;  // Bytes of a row for each element picked.
  const int64_t width = WidthOf(plan.type.dtype);
  if (Rank(plan.shape()) != 2 || plan.mask || !plan.guards.empty() ||
      plan.offset.lookups.size() != 1 || width > 8)
    return std::nullopt;
  const Lookup& lookup = plan.offset.lookups.front();
  const Affine& rows = plan.offset.affine;
  const int64_t count = plan.shape()[1];
  const int64_t step = rows.strides[0] * width;
  if (lookup.scale != 1 || lookup.position.strides != Dims{count, 1} ||
      rows.strides[1] != 0 || step <= 0 ||
      step > std::min(kLongestRow, count * kSparsest))
    return std::nullopt;
  return RowPicks{lookup.table, lookup.position.constant,
                  width,        rows.constant * width,
                  step,         count};
}

void PickFromRows(const std::byte* source, const RowPicks& picks, Range range,
                  Stores stores, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Pick)(source, picks, range, stores, out);
}

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
