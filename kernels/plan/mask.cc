#include "kernels/plan/mask.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/status.h"
#include "kernels/plan/parallel.h"

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/plan/mask.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kWordSize = Mask::kWordSize;

// Bit k says whether cell k is true, for the first `count` cells, up to 64.
HWY_INLINE uint64_t TrueBits(const uint8_t* cells, int64_t count) {
  uint64_t bits = 0;
  if (count < kWordSize) {
    for (int64_t k = 0; k < count; ++k)
      bits |= static_cast<uint64_t>(cells[k] != 0) << k;
    return bits;
  }
  const hn::CappedTag<uint8_t, kWordSize> d;
  for (size_t k = 0; k < kWordSize; k += hn::Lanes(d)) {
    uint64_t part = 0;
    hn::StoreMaskBits(d, hn::Ne(hn::LoadU(d, cells + k), hn::Zero(d)),
                      reinterpret_cast<uint8_t*>(&part));
    bits |= part << k;
  }
  return bits;
}

// Packs a range of cells, and returns how many bits it set.
int64_t Pack(const uint8_t* cells, Range range, uint64_t* words) {
  int64_t count = 0;
  for (int64_t at = range.begin; at < range.end; at += kWordSize) {
    const uint64_t bits = TrueBits(cells + at, range.end - at);
    words[at / kWordSize] = bits;
    count += std::popcount(bits);
  }
  return count;
}

// Writes the positions of the true cells in `words`, whose first cell is at
// `at`, after the first `skip` of them, until `positions` is full. Returns how
// many it wrote.
int64_t FindTrue(std::span<const uint64_t> words, int64_t at, int64_t skip,
                 std::span<int64_t> positions) {
  int64_t* out = positions.data();
  const int64_t* const end = out + positions.size();
  for (uint64_t bits : words) {
    if (const int count = std::popcount(bits); skip >= count) {
      skip -= count;
    } else {
      for (; skip > 0; --skip) bits &= bits - 1;
      for (; bits != 0 && out < end; bits &= bits - 1)
        *out++ = at + std::countr_zero(bits);
      if (out == end) break;
    }
    at += kWordSize;
  }
  return out - positions.data();
}

}  // namespace
}  // namespace gatherd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd {
namespace {

HWY_EXPORT(Pack);
HWY_EXPORT(FindTrue);

// Room for `count` numbers of 64 bits.
absl::StatusOr<Buffer> AllocateWords(int64_t count, const MemoryPool& pool) {
  return pool.Allocate(count * int64_t{sizeof(int64_t)});
}

}  // namespace

absl::StatusOr<Mask> Mask::Count(const Buffer& cells, const MemoryPool& pool) {
  const int64_t size = cells.size();
  const int64_t blocks = (size + kBlockSize - 1) / kBlockSize;
  GATHERD_ASSIGN_OR_RETURN(
      Buffer words, AllocateWords((size + kWordSize - 1) / kWordSize, pool));
  GATHERD_ASSIGN_OR_RETURN(Buffer buffer, AllocateWords(blocks + 1, pool));
  auto* counts = reinterpret_cast<int64_t*>(buffer.data());
  counts[0] = 0;
  ParallelFor({0, blocks}, /*grain=*/128, [&](Range range) {
    for (int64_t block = range.begin; block < range.end; ++block) {
      counts[block + 1] = HWY_DYNAMIC_DISPATCH(Pack)(
          reinterpret_cast<const uint8_t*>(cells.data()),
          {block * kBlockSize, std::min((block + 1) * kBlockSize, size)},
          reinterpret_cast<uint64_t*>(words.data()));
    }
  });
  std::partial_sum(counts, counts + blocks + 1, counts);
  return Mask(std::move(words), std::move(buffer));
}

int64_t Mask::BlockOf(int64_t n) const {
  return std::ranges::upper_bound(counts(), n) - counts().begin() - 1;
}

int64_t Mask::Find(int64_t n) const {
  std::array<int64_t, 1> position{};
  Find(n, position);
  return position[0];
}

void Mask::Find(int64_t first, std::span<int64_t> positions) const {
  constexpr size_t kBlockWords = kBlockSize / kWordSize;
  for (int64_t block = BlockOf(first); !positions.empty(); ++block) {
    if (counts()[block + 1] == first) continue;
    const std::span rest = words().subspan(block * kBlockWords);
    const int64_t found = HWY_DYNAMIC_DISPATCH(FindTrue)(
        rest.first(std::min(rest.size(), kBlockWords)), block * kBlockSize,
        first - counts()[block], positions);
    first += found;
    positions = positions.subspan(found);
  }
}

absl::StatusOr<Buffer> Mask::Expand(const MemoryPool& pool) const {
  GATHERD_ASSIGN_OR_RETURN(Buffer buffer, AllocateWords(true_count(), pool));
  auto* positions = reinterpret_cast<int64_t*>(buffer.data());
  ParallelFor({0, true_count()}, /*grain=*/1 << 15, [&](Range range) {
    Find(range.begin, {positions + range.begin, positions + range.end});
  });
  return buffer;
}

}  // namespace gatherd
#endif  // HWY_ONCE
