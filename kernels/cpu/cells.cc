#include "kernels/cpu/cells.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cells.cc"
#include "hwy/cache_control.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLine = 64;  // Of the cache.
constexpr int64_t kWideCell =
    512;  // From here on, a cell repays a loop of its own.
constexpr int64_t kStageBytes = 2048;
constexpr int64_t kPrefetchBytes = 4096;  // How far reads run ahead.

uint8_t* Bytes(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }
const uint8_t* Bytes(const std::byte* bytes) {
  return reinterpret_cast<const uint8_t*>(bytes);
}

// The bytes up to the next cache line.
int64_t ToNextLine(const uint8_t* at) {
  return -reinterpret_cast<intptr_t>(at) & (kLine - 1);
}

HWY_INLINE void StreamLine(const uint8_t* HWY_RESTRICT from,
                           uint8_t* HWY_RESTRICT to) {
  const hn::CappedTag<uint8_t, kLine> d;
  for (size_t k = 0; k < kLine; k += hn::Lanes(d))
    hn::Stream(hn::LoadU(d, from + k), d, to + k);
}

// Copies `size` bytes, or with `advance` 0 repeats one line of them. Only whole
// cache lines can be streamed.
HWY_INLINE void Stream(const uint8_t* from, int64_t advance, int64_t size,
                       uint8_t* to) {
  int64_t at = std::min(ToNextLine(to), size);
  if (at > 0) std::memcpy(to, from, at);
  for (; at + kLine <= size; at += kLine)
    StreamLine(from + at * advance, to + at);
  if (at < size) std::memcpy(to + at, from + at * advance, size - at);
}

HWY_INLINE void Copy(const uint8_t* from, int64_t size, Stores stores,
                     uint8_t* to) {
  if (stores == Stores::kStreaming) {
    Stream(from, /*advance=*/1, size, to);
  } else {
    std::memcpy(to, from, size);
  }
}

HWY_INLINE void Clear(int64_t size, Stores stores, uint8_t* to) {
  static constexpr std::array<uint8_t, kLine> kZeros{};
  if (stores == Stores::kStreaming) {
    Stream(kZeros.data(), /*advance=*/0, size, to);
  } else {
    std::memset(to, 0, size);
  }
}

// Collects small writes in the L1 cache and passes them on in whole lines.
class Stage {
 public:
  Stage(Stores stores, uint8_t* out) : stores_(stores), out_(out) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { std::memcpy(out_, bytes_.data(), size_); }

  // Has room for kStageBytes, and a vector more.
  uint8_t* end() { return bytes_.data() + size_; }

  HWY_INLINE void Commit(int64_t size) {
    size_ += size;
    if (size_ < kLine) return;
    const int64_t rest = reinterpret_cast<intptr_t>(out_ + size_) & (kLine - 1);
    Copy(bytes_.data(), size_ - rest, stores_, out_);
    std::memmove(bytes_.data(), end() - rest, kLine);
    out_ += size_ - rest;
    size_ = rest;
  }

 private:
  alignas(kLine) std::array<uint8_t, kStageBytes + 2 * kLine> bytes_;
  int64_t size_ = 0;
  const Stores stores_;
  uint8_t* out_;
};

// Into the L2 cache, which tracks far more misses at once than the L1 does.
HWY_INLINE void Prefetch(const uint8_t* at) {
  __builtin_prefetch(at, /*rw=*/0, /*locality=*/2);
}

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

template <int64_t kSize>
HWY_INLINE void MoveFixed(const uint8_t* HWY_RESTRICT from,
                          uint8_t* HWY_RESTRICT to) {
  const hn::CappedTag<uint8_t, kSize> d;
  for (int64_t k = 0; k < kSize; k += hn::Lanes(d))
    hn::StoreU(hn::LoadU(d, from + k), d, to + k);
}

// Keeps the bytes in [begin, end) and writes zero for the others.
template <int64_t kSize>
HWY_INLINE void MoveFixed(const uint8_t* HWY_RESTRICT from, int64_t begin,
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
  int64_t low = next.offsets[0];
  int64_t high = low;
  for (int64_t n = 0; n < next.count; ++n) {
    low = HWY_MIN(low, next.offsets[n]);
    high = HWY_MAX(high, next.offsets[n]);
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
    MoveFixed<kSize>(from, begin, end, out);
    if constexpr (!kExact)
      MoveFixed<kSize>(from + tail, begin - tail, end - tail, out + tail);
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

void MoveBatch(const std::byte* source, CellBatch& batch, const KeptBytes* kept,
               const CellBatch& next, Stores stores, std::byte* out) {
  int64_t* const scratch = batch.offsets.data() + batch.count;
  std::fill_n(scratch, kLookAhead, scratch[-1]);
  std::copy_n(next.offsets.data(), std::min(next.count, kLookAhead), scratch);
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

// Writes up to a vector past the elements that it keeps, and returns their
// bytes.
template <typename T>
HWY_INLINE int64_t CompressInto(const T* HWY_RESTRICT in,
                                const uint8_t* HWY_RESTRICT mask, int64_t count,
                                uint8_t* HWY_RESTRICT out) {
  size_t kept = 0;
  int64_t n = 0;
  if constexpr (sizeof(T) >= 4) {
    const hn::CappedTag<T, kLine / sizeof(T)> d;
    const hn::Rebind<uint32_t, decltype(d)> d32;
    const hn::Rebind<uint8_t, decltype(d)> d8;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    for (; n + lanes <= count; n += lanes) {
      const auto words = hn::PromoteTo(d32, hn::LoadU(d8, mask + n));
      auto flags = hn::Zero(d);
      if constexpr (sizeof(T) == 4) {
        flags = words;
      } else {
        flags = hn::PromoteTo(d, words);
      }
      const auto keep = hn::Ne(flags, hn::Zero(d));
      // Not CompressStore, whose instruction is microcoded on some AMD cores.
      const auto packed = hn::Compress(hn::LoadU(d, in + n), keep);
      hn::StoreU(packed, d, reinterpret_cast<T*>(out + kept * sizeof(T)));
      kept += hn::CountTrue(d, keep);
    }
  }
  for (; n < count; ++n) {
    std::memcpy(out + kept * sizeof(T), in + n, sizeof(T));
    kept += mask[n] != 0 ? 1 : 0;
  }
  return static_cast<int64_t>(kept * sizeof(T));
}

template <typename T>
void CompressAs(const std::byte* source, const std::byte* mask, int64_t count,
                Stage& stage) {
  constexpr int64_t kGroup = kStageBytes / sizeof(T);
  const auto* in = reinterpret_cast<const T*>(source);
  for (int64_t first = 0; first < count; first += kGroup) {
    stage.Commit(CompressInto(in + first, Bytes(mask) + first,
                              std::min(kGroup, count - first), stage.end()));
  }
}

void CompressElements(const std::byte* source, const std::byte* mask,
                      int64_t count, int64_t width, Stores stores,
                      std::byte* out) {
  Stage stage(stores, Bytes(out));
  if (width == 1) CompressAs<uint8_t>(source, mask, count, stage);
  if (width == 2) CompressAs<uint16_t>(source, mask, count, stage);
  if (width == 4) CompressAs<uint32_t>(source, mask, count, stage);
  if (width == 8) CompressAs<uint64_t>(source, mask, count, stage);
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(Clear);
HWY_EXPORT(MoveBatch);
HWY_EXPORT(NarrowKeptBytes);
HWY_EXPORT(CompressElements);

void MoveCells(const std::byte* source, CellBatch& batch, const KeptBytes* kept,
               const CellBatch& next, Stores stores, std::byte* out) {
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

void Compress(const std::byte* source, const std::byte* mask, int64_t count,
              int64_t width, Stores stores, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(CompressElements)(source, mask, count, width, stores,
                                         out);
}

void FlushStreamingStores() { hwy::FlushStream(); }

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
