#include "kernels/cpu/shuffle.h"

#include <algorithm>
#include <iterator>

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/shuffle.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/stores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

using Shuffle = Pattern::Shuffle;
using Window = hn::CappedTag<uint8_t, Shuffle::kWindow>;

HWY_INLINE void RunShuffles(const uint8_t* HWY_RESTRICT period,
                            std::span<const Shuffle> shuffles,
                            uint8_t* HWY_RESTRICT out) {
  const Window d;
  HWY_UNROLL(4)
  for (const Shuffle& shuffle : shuffles) {
    const auto window = hn::LoadU(d, period + shuffle.from);
    const auto picks = hn::Load(d, shuffle.picks.data());
    hn::StoreU(hn::TableLookupBytesOr0(window, picks), d, out + shuffle.to);
  }
}

// Writes just the bytes in `part` of a period, and reads just theirs.
void RunByteByByte(const uint8_t* period, std::span<const Shuffle> shuffles,
                   Range part, uint8_t* out) {
  for (int64_t at = part.end - 1; at >= part.begin; --at) {
    while (shuffles.back().to > at)
      shuffles = shuffles.first(shuffles.size() - 1);
    const Shuffle& shuffle = shuffles.back();
    const uint8_t pick = shuffle.picks[at - shuffle.to];
    out[at - part.begin] =
        pick == Shuffle::kZero ? 0 : period[shuffle.from + pick];
  }
}

void ShuffleBatch(std::span<const std::byte> bytes, const Pattern& pattern,
                  const CellBatch& batch, int64_t skip, Stores stores,
                  std::byte* out) {
  const uint8_t* const source = Bytes(bytes.data());
  const std::span<const Shuffle> whole = pattern.shuffles;
  const std::span<const int64_t> prefetches = pattern.prefetches;
  const int64_t size = pattern.size;
  const int64_t advance = pattern.advance;
  // The offsets of the periods whose windows all lie inside the source.
  Range safe{-pattern.reach.begin, std::ssize(bytes) - pattern.reach.end + 1};
  if (hn::Lanes(Window()) < Shuffle::kWindow) safe = {};

  const int64_t first = skip / size;
  const int64_t last = (skip + batch.size - 1) / size;
  const int64_t head = skip - first * size;
  const int64_t tail_size = skip + batch.size - last * size;
  const std::span<const Shuffle> tail(
      whole.begin(),
      std::ranges::lower_bound(whole, tail_size, {}, &Shuffle::to));

  // The period to prefetch runs ahead, through the same cells.
  const int64_t lead = 1 + (kLookAhead - 1) / std::ssize(prefetches);
  int64_t next_cell = lead / (last + 1 - first);
  int64_t next = first + lead % (last + 1 - first);

  Stage<Pattern::kMaxSize> stage(stores, Bytes(out));
  for (int64_t cell = 0; cell < batch.count; ++cell) {
    for (int64_t n = first; n <= last; ++n) {
      const uint8_t* ahead = source + batch.offsets[next_cell] + next * advance;
      for (const int64_t line : prefetches) Prefetch(ahead + line);
      if (next++ == last) {
        next = first;
        ++next_cell;
      }
      const int64_t at = batch.offsets[cell] + n * advance;
      const Range part{n == first ? head : 0, n == last ? tail_size : size};
      if (part.begin == 0 && at >= safe.begin && at < safe.end) {
        RunShuffles(source + at, n == last ? tail : whole, stage.end());
      } else {
        RunByteByByte(source + at, whole, part, stage.end());
      }
      stage.Commit(part.size());
    }
  }
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(ShuffleBatch);

void ShuffleCells(std::span<const std::byte> source, const Pattern& pattern,
                  const CellBatch& batch, int64_t skip, Stores stores,
                  std::byte* out) {
  HWY_DYNAMIC_DISPATCH(ShuffleBatch)(source, pattern, batch, skip, stores, out);
}

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
