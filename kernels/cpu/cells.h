// The inner loops of the CPU kernels. They move cells: runs of bytes that are
// contiguous in both the source and the output, be it one element or a long
// row.

#ifndef GATHERD_KERNELS_CPU_CELLS_H_
#define GATHERD_KERNELS_CPU_CELLS_H_

#include <cstddef>
#include <cstdint>

namespace gatherd::cpu {

// The most cells in one batch, sized so that its offsets stay in the L1 cache.
inline constexpr int64_t kBatchCells = 1024;

// The offsets of a batch are followed by this many more, to prefetch.
inline constexpr int64_t kLookAhead = 64;

enum class Stores : uint8_t {
  kCached,
  kStreaming,  // Bypass the cache, which saves reading what is overwritten.
};

// Cells of equal size that lie side by side in the output.
struct CellBatch {
  const std::byte* source = nullptr;
  int64_t width = 0;   // Of an element; offsets and bounds count elements.
  int64_t length = 0;  // Of a cell.
  int64_t count = 0;
  const int64_t* offsets = nullptr;

  // If set, cell n keeps its elements in [keep_begin[n], keep_end[n]), a range
  // within the cell, and the rest are zero.
  const int64_t* keep_begin = nullptr;
  const int64_t* keep_end = nullptr;
};

void MoveCells(const CellBatch& batch, Stores stores, std::byte* out);

// Narrows the kept range of `count` cells to the elements e for which
// guards[n] + slope * e <= 0. `slope` is -1, 0 or 1.
void ApplyGuard(const int64_t* guards, int64_t slope, int64_t count,
                int64_t* keep_begin, int64_t* keep_end);

// Copies those of `count` elements whose byte in `mask` is not zero. `width` is
// 1, 2, 4 or 8.
void Compress(const std::byte* source, const std::byte* mask, int64_t count,
              int64_t width, Stores stores, std::byte* out);

// Makes this thread's streaming stores visible to other threads.
void FlushStreamingStores();

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_CELLS_H_
