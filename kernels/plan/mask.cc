#include "kernels/plan/mask.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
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

constexpr int64_t kWordBits = 64;

// Bit k says whether cell k is true, for the first `count` cells, up to 64.
HWY_INLINE uint64_t TrueBits(const uint8_t* cells, int64_t count) {
  uint64_t bits = 0;
  if (count < kWordBits) {
    for (int64_t k = 0; k < count; ++k)
      bits |= static_cast<uint64_t>(cells[k] != 0) << k;
    return bits;
  }
  const hn::CappedTag<uint8_t, kWordBits> d;
  for (size_t k = 0; k < kWordBits; k += hn::Lanes(d)) {
    uint64_t part = 0;
    hn::StoreMaskBits(d, hn::Ne(hn::LoadU(d, cells + k), hn::Zero(d)),
                      reinterpret_cast<uint8_t*>(&part));
    bits |= part << k;
  }
  return bits;
}

int64_t CountTrue(const uint8_t* cells, Range range) {
  int64_t count = 0;
  for (int64_t at = range.begin; at < range.end; at += kWordBits) {
    count += std::popcount(TrueBits(cells + at, range.end - at));
  }
  return count;
}

// Writes the positions of the true cells in `range`, after the first `skip` of
// them, until `positions` is full. Returns how many it wrote.
int64_t FindTrue(const uint8_t* cells, Range range, int64_t skip,
                 std::span<int64_t> positions) {
  int64_t* out = positions.data();
  const int64_t* const end = out + positions.size();
  for (int64_t at = range.begin; at < range.end && out < end; at += kWordBits) {
    uint64_t bits = TrueBits(cells + at, range.end - at);
    if (const int count = std::popcount(bits); skip >= count) {
      skip -= count;
      continue;
    }
    for (; skip > 0; --skip) bits &= bits - 1;
    for (; bits != 0 && out < end; bits &= bits - 1)
      *out++ = at + std::countr_zero(bits);
  }
  return out - positions.data();
}

}  // namespace
}  // namespace gatherd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd {
namespace {

HWY_EXPORT(CountTrue);
HWY_EXPORT(FindTrue);

const uint8_t* CellsOf(const Buffer& cells) {
  return reinterpret_cast<const uint8_t*>(cells.data());
}

Range BlockRange(const Buffer& cells, int64_t block) {
  return {block * Mask::kBlockSize,
          std::min((block + 1) * Mask::kBlockSize, cells.size())};
}

}  // namespace

absl::StatusOr<Mask> Mask::Count(Buffer cells, const MemoryPool& pool) {
  const int64_t blocks = (cells.size() + kBlockSize - 1) / kBlockSize;
  GATHERD_ASSIGN_OR_RETURN(
      Buffer buffer, pool.Allocate((blocks + 1) * int64_t{sizeof(int64_t)}));
  auto* counts = reinterpret_cast<int64_t*>(buffer.data());
  counts[0] = 0;
  ParallelFor({0, blocks}, /*grain=*/128, [&](Range range) {
    for (int64_t block = range.begin; block < range.end; ++block) {
      counts[block + 1] = HWY_DYNAMIC_DISPATCH(CountTrue)(
          CellsOf(cells), BlockRange(cells, block));
    }
  });
  std::partial_sum(counts, counts + blocks + 1, counts);
  return Mask(std::move(cells), std::move(buffer));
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
  for (int64_t block = BlockOf(first); !positions.empty(); ++block) {
    if (counts()[block + 1] == first) continue;
    const int64_t found = HWY_DYNAMIC_DISPATCH(FindTrue)(
        CellsOf(cells_), BlockRange(cells_, block), first - counts()[block],
        positions);
    first += found;
    positions = positions.subspan(found);
  }
}

absl::StatusOr<Buffer> Mask::Expand(const MemoryPool& pool) const {
  GATHERD_ASSIGN_OR_RETURN(
      Buffer buffer, pool.Allocate(true_count() * int64_t{sizeof(int64_t)}));
  auto* positions = reinterpret_cast<int64_t*>(buffer.data());
  ParallelFor({0, true_count()}, /*grain=*/1 << 15, [&](Range range) {
    Find(range.begin, {positions + range.begin, positions + range.end});
  });
  return buffer;
}

}  // namespace gatherd
#endif  // HWY_ONCE
