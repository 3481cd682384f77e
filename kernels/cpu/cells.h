// The inner loops of the CPU kernels. They move cells: runs of bytes that are
// contiguous in both the source and the output, be it one element or a long
// row. All offsets and sizes here count bytes.

#ifndef GATHERD_KERNELS_CPU_CELLS_H_
#define GATHERD_KERNELS_CPU_CELLS_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace gatherd::cpu {

inline constexpr int64_t kMaxBatchCells = 4096;

// How many cells ahead a scattered read is prefetched, at most.
inline constexpr int64_t kLookAhead = 64;

enum class Stores : uint8_t {
  kCached,
  kStreaming,  // Bypass the cache, which saves reading what is overwritten.
};

// Cells of equal size that lie side by side in the output.
struct CellBatch {
  int64_t count = 0;
  int64_t size = 0;
  alignas(64) std::array<int64_t, kMaxBatchCells + kLookAhead> offsets;
};

// Cell n keeps its bytes in [begin[n], end[n]), and the rest are zero.
struct KeptBytes {
  alignas(64) std::array<int64_t, kMaxBatchCells> begin;
  alignas(64) std::array<int64_t, kMaxBatchCells> end;
};

// Moves `batch`, whose offsets past `count` are scratch space, and meanwhile
// prefetches for `next`, which may be empty. Null `kept` keeps all bytes.
void MoveCells(const std::byte* source, CellBatch& batch, const KeptBytes* kept,
               const CellBatch& next, Stores stores, std::byte* out);

// Returns the end of the zeros.
std::byte* Zero(int64_t size, Stores stores, std::byte* out);

// Narrows each cell's kept bytes to its elements e, of `width` bytes, for which
// guards[n] + slope * e <= 0. `slope` is -1, 0 or 1.
void ApplyGuard(const int64_t* guards, int64_t slope, int64_t width,
                int64_t count, KeptBytes& kept);

// Copies those of `count` elements whose byte in `mask` is not zero. `width` is
// 1, 2, 4 or 8.
void Compress(const std::byte* source, const std::byte* mask, int64_t count,
              int64_t width, Stores stores, std::byte* out);

// Makes this thread's streaming stores visible to other threads.
void FlushStreamingStores();

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_CELLS_H_
