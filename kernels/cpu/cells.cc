#include "kernels/cpu/cells.h"

#include <algorithm>
#include <array>
#include <bit>

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cells.cc"
#include "hwy/cache_control.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/stores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

// From here on, a cell repays a loop of its own.
constexpr int64_t kWideCell = 512;
constexpr int64_t kPrefetchBytes = 4096;  // How far reads run ahead.

void MoveWideCells(const uint8_t* source, const CellBatch& batch,
                   const KeptBytes* kept, Stores stores, uint8_t* out) {
  const int64_t size = batch.size;
  // The hardware takes over once it has seen the start of a long cell.
  const int64_t head = std::min(size, kPrefetchBytes / 2);
  const int64_t ahead = kPrefetchBytes / head;
  for (int64_t n = 0; n < batch.count; ++n, out += size) {
    const uint8_t* from = source + batch.offsets[n];
    if (kept == nullptr) {
      const uint8_t* next = source + batch.offsets[n + ahead];
      for (int64_t at = 0; at < head; at += kLine) Prefetch(next + at);
      Prefetch(next + head - 1);
      Copy(from, size, stores, out);
    } else {
      const int64_t begin = kept->begin[n];
      const int64_t end = kept->end[n];
      Clear(begin, stores, out);
      Copy(from + begin, end - begin, stores, out + begin);
      Clear(size - end, stores, out + end);
    }
  }
}

// Read from its middle minus k, this is k bytes of zeros and then ones.
constexpr auto kEdge = [] {
  std::array<uint8_t, 2 * kWideCell> edge{};
  std::fill(edge.begin() + kWideCell, edge.end(), 0xFF);
  return edge;
}();

// Keeps the bytes in [begin, end) and writes zero for the others.
template <int64_t kSize>
HWY_INLINE void MoveKept(const uint8_t* HWY_RESTRICT from, int64_t begin,
                         int64_t end, uint8_t* HWY_RESTRICT to) {
  const hn::CappedTag<uint8_t, kSize> d;
  const uint8_t* middle = kEdge.data() + kWideCell;
  for (int64_t k = 0; k < kSize; k += hn::Lanes(d)) {
    const auto keep = hn::AndNot(hn::LoadU(d, middle - end + k),
                                 hn::LoadU(d, middle - begin + k));
    hn::StoreU(hn::And(hn::LoadU(d, from + k), keep), d, to + k);
  }
}

// Where the next batch reads most lines of a stretch of memory, as a gather
// within a row does, fetching them in order is about three times as fast as
// fetching them as the offsets come.
struct Sweep {
  int64_t next = 0;  // The offset of the next line to fetch.
  int64_t end = 0;
  int64_t pace = 0;  // Bytes to fetch per cell moved; 0 if reads are scattered.
};

Sweep SweepFor(const CellBatch& next, int64_t cells_moved) {
  if (next.count == 0) return {};
  // Its two ends give the stretch if it is in order, and most of it if not.
  constexpr int64_t kSample = 32;
  const int64_t sample = std::min(next.count, kSample);
  const int64_t* const front = next.offsets.data();
  const int64_t* const back = front + next.count - sample;
  int64_t low = front[0];
  int64_t high = low;
  for (int64_t n = 0; n < sample; ++n) {
    low = HWY_MIN(low, HWY_MIN(front[n], back[n]));
    high = HWY_MAX(high, HWY_MAX(front[n], back[n]));
  }
  const int64_t span = high + next.size - low;
  if (span > next.count * (next.size + kLine)) return {};
  return {low, low + span, span / cells_moved + 1};
}

struct NarrowCells {
  const uint8_t* source;
  const CellBatch& batch;
  const KeptBytes* kept;
  Sweep sweep;
};

// With kExact the cells have kSize bytes; otherwise less than twice that, and
// two overlapping moves cover each without a branch.
template <int64_t kSize, bool kExact, bool kGuarded>
HWY_INLINE void MoveNarrowCell(const uint8_t* from, int64_t size,
                               const KeptBytes* kept, int64_t n, uint8_t* out) {
  const int64_t tail = size - kSize;
  if constexpr (kGuarded) {
    const int64_t begin = kept->begin[n];
    const int64_t end = kept->end[n];
    MoveKept<kSize>(from, begin, end, out);
    if constexpr (!kExact)
      MoveKept<kSize>(from + tail, begin - tail, end - tail, out + tail);
  } else {
    MoveFixed<kSize>(from, out);
    if constexpr (!kExact) MoveFixed<kSize>(from + tail, out + tail);
  }
}

// Moves cells [n, last), in groups that each begin with their prefetches.
template <int64_t kSize, bool kExact, bool kGuarded>
void MoveNarrowCells(NarrowCells& cells, int64_t n, int64_t last,
                     uint8_t* HWY_RESTRICT out) {
  constexpr int64_t kGroup = std::min<int64_t>(8, kWideCell / kSize);
  constexpr int64_t kAhead = std::min(kLookAhead, kPrefetchBytes / kSize);
  const uint8_t* const source = cells.source;
  const int64_t* const offsets = cells.batch.offsets.data();
  const KeptBytes* const kept = cells.kept;
  const int64_t size = kExact ? kSize : cells.batch.size;
  Sweep sweep = cells.sweep;
  for (int64_t due = sweep.next; n + kGroup <= last;) {
    if (sweep.pace > 0) {
      due = std::min(due + kGroup * sweep.pace, sweep.end);
      for (; sweep.next < due; sweep.next += kLine)
        Prefetch(source + sweep.next);
    } else {
      for (int64_t k = 0; k < kGroup; ++k) {
        const uint8_t* next = source + offsets[n + k + kAhead];
        for (int64_t at = 0; at < size; at += kLine) Prefetch(next + at);
        if constexpr (!kExact) Prefetch(next + size - 1);
      }
    }
    for (int64_t k = 0; k < kGroup; ++k, ++n, out += size) {
      MoveNarrowCell<kSize, kExact, kGuarded>(source + offsets[n], size, kept,
                                              n, out);
    }
  }
  for (; n < last; ++n, out += size) {
    MoveNarrowCell<kSize, kExact, kGuarded>(source + offsets[n], size, kept, n,
                                            out);
  }
  cells.sweep = sweep;
}

template <bool kGuarded, int64_t kSize = kWideCell / 2>
auto NarrowMoverFor(int64_t size) {
  if constexpr (kSize > 1) {
    if (size < kSize) return NarrowMoverFor<kGuarded, kSize / 2>(size);
    if (size > kSize) return &MoveNarrowCells<kSize, false, kGuarded>;
  }
  return &MoveNarrowCells<kSize, true, kGuarded>;
}

void MoveBatch(const std::byte* source, const CellBatch& batch,
               const KeptBytes* kept, const CellBatch& next, Stores stores,
               std::byte* out) {
  if (batch.size >= kWideCell) {
    MoveWideCells(Bytes(source), batch, kept, stores, Bytes(out));
    return;
  }

  NarrowCells cells{Bytes(source), batch, kept, SweepFor(next, batch.count)};
  const auto move = kept != nullptr ? NarrowMoverFor<true>(batch.size)
                                    : NarrowMoverFor<false>(batch.size);
  if (stores == Stores::kCached) {
    move(cells, 0, batch.count, Bytes(out));
    return;
  }
  Stage stage(stores, Bytes(out));
  const auto staged =
      static_cast<int64_t>(std::bit_floor<uint64_t>(kStageBytes / batch.size));
  for (int64_t first = 0; first < batch.count; first += staged) {
    const int64_t last = std::min(first + staged, batch.count);
    move(cells, first, last, stage.end());
    stage.Commit((last - first) * batch.size);
  }
}

void NarrowKeptBytes(const int64_t* HWY_RESTRICT guards, int64_t slope,
                     int64_t width, int64_t count, KeptBytes& kept) {
  const int shift = std::countr_zero<uint64_t>(width);
  for (int64_t n = 0; n < count; ++n) {
    const int64_t guard = guards[n] << shift;
    const int64_t begin = kept.begin[n];
    const int64_t end = kept.end[n];
    if (slope < 0) {
      kept.begin[n] = HWY_MIN(HWY_MAX(guard, begin), end);
    } else if (slope > 0) {
      kept.end[n] = HWY_MIN(HWY_MAX(width - guard, begin), end);
    } else {
      kept.end[n] = guard > 0 ? begin : end;
    }
  }
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(Clear);
HWY_EXPORT(MoveBatch);
HWY_EXPORT(NarrowKeptBytes);

void MoveCells(const std::byte* source, const CellBatch& batch,
               const KeptBytes* kept, const CellBatch& next, Stores stores,
               std::byte* out) {
  HWY_DYNAMIC_DISPATCH(MoveBatch)(source, batch, kept, next, stores, out);
}

std::byte* Zero(int64_t size, Stores stores, std::byte* out) {
  if (size > 0)
    HWY_DYNAMIC_DISPATCH(Clear)(size, stores, reinterpret_cast<uint8_t*>(out));
  return out + size;
}

void ApplyGuard(const int64_t* guards, int64_t slope, int64_t width,
                int64_t count, KeptBytes& kept) {
  HWY_DYNAMIC_DISPATCH(NarrowKeptBytes)(guards, slope, width, count, kept);
}

void FlushStreamingStores() { hwy::FlushStream(); }

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
