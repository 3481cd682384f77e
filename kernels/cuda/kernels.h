// The kernels, and how they divide their work. No block waits for another.

#ifndef GATHERD_KERNELS_CUDA_KERNELS_H_
#define GATHERD_KERNELS_CUDA_KERNELS_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/program.h"

namespace gatherd::cuda {

enum class Tier : uint8_t {
  kRows,      // The last axis is contiguous: 16-byte loads and stores.
  kColumns,   // Every row gives the same columns: picks in shared memory.
  kElements,  // One load per element, and one store per pack of them.
};

inline constexpr int kBlockThreads = 256;
inline constexpr int kWordBytes = 16;
inline constexpr int kMaskWordCells = 64;
inline constexpr int kMaskBlockCells = 4096;
inline constexpr int kMaskCellsPerThread = 128;

// The most source bytes and output elements in a group of the column tier. With
// two bytes per pick, they fill the 48 KiB of shared memory that any GPU gives.
inline constexpr int kStageBytes = 32 << 10;
inline constexpr int kStagePicks = 8 << 10;

// An unaligned word takes two loads, so both kinds have four in flight.
constexpr int WordsPerThread(bool aligned) { return aligned ? 4 : 2; }

// A tile is what a block does in one turn. A grid of any size covers all tiles.
constexpr int RowTileBytes(bool aligned) {
  return kBlockThreads * WordsPerThread(aligned) * kWordBytes;
}
inline constexpr int kMaskTileCells = kBlockThreads * kMaskCellsPerThread;

// Longer packs would spread a warp's reads of a table over many cache lines.
constexpr int PackLength(int64_t width) {
  return width <= 4 ? 4 : static_cast<int>(kWordBytes / width);
}

// Defined for the three programs of program.h.
template <typename Program>
cudaError_t LaunchGather(Tier tier, int blocks, const Program& program,
                         const std::byte* source, std::byte* out,
                         cudaStream_t stream);

// A mask's true cells number [first, end), and the cells that they lie among.
struct MaskScan {
  int64_t first;
  int64_t end;
  int64_t cells_begin;  // A multiple of kMaskBlockCells.
  int64_t cells_end;
};

// Writes the positions of the true cells of `scan`.
cudaError_t LaunchMaskScan(int blocks, const MaskScan& scan,
                           const uint64_t* words, const int64_t* counts,
                           int64_t* positions, cudaStream_t stream);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_KERNELS_H_
