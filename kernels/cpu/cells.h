// The CPU kernel's general loops. They move cells: runs of bytes that are
// contiguous in both the source and the output, be it one element or a long
// row. All offsets and sizes here count bytes.

#ifndef GATHERD_KERNELS_CPU_CELLS_H_
#define GATHERD_KERNELS_CPU_CELLS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/stores.h"

namespace gatherd::cpu {

inline constexpr int64_t kMaxBatchCells = 4096;

// So many cells along the last axis repay setting up a loop over them.
inline constexpr int64_t kLongLine = 128;

// How many cells ahead a scattered read is prefetched, at most.
inline constexpr int64_t kLookAhead = 64;

// Cells of equal size that lie side by side in the output.
struct CellBatch {
  // Fills the offsets past `count`, which is not 0, for prefetches to read.
  void LookAheadTo(const CellBatch& next) {
    int64_t* const spare = offsets.data() + count;
    std::fill_n(spare, kLookAhead, spare[-1]);
    std::copy_n(next.offsets.data(), std::min(next.count, kLookAhead), spare);
  }

  int64_t count = 0;
  int64_t size = 0;
  alignas(64) std::array<int64_t, kMaxBatchCells + kLookAhead> offsets;
};

// Cell n keeps its bytes in [begin[n], end[n]), and the rest are zero.
struct KeptBytes {
  alignas(64) std::array<int64_t, kMaxBatchCells> begin;
  alignas(64) std::array<int64_t, kMaxBatchCells> end;
};

// Moves `batch`, and meanwhile prefetches for `next`, which may be empty. Null
// `kept` keeps all bytes.
void MoveCells(const std::byte* source, const CellBatch& batch,
               const KeptBytes* kept, const CellBatch& next, Stores stores,
               std::byte* out);

// Returns the end of the zeros.
std::byte* Zero(int64_t size, Stores stores, std::byte* out);

// Narrows each cell's kept bytes to its elements e, of `width` bytes, for which
// guards[n] + slope * e <= 0. `slope` is -1, 0 or 1.
void ApplyGuard(const int64_t* guards, int64_t slope, int64_t width,
                int64_t count, KeptBytes& kept);

// Makes this thread's streaming stores visible to other threads.
void FlushStreamingStores();

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_CELLS_H_
