// Lists the positions of a mask's true cells.

#ifndef GATHERD_KERNELS_CUDA_MASK_SCAN_CUH_
#define GATHERD_KERNELS_CUDA_MASK_SCAN_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"

namespace gatherd::cuda {

// A warp shares a block of the mask. Each thread counts the true cells before
// its own, and all read the same address as they do so.
static __global__ void ScanMask(const MaskScan scan, const uint64_t* words,
                                const int64_t* counts, int64_t* positions) {
  const int64_t thread = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  for (int64_t begin = scan.cells_begin + thread * kMaskCellsPerThread;
       begin < scan.cells_end; begin += int64_t{gridDim.x} * kMaskTileCells) {
    const int64_t block = begin / kMaskBlockCells;
    int64_t number = counts[block];
    if (number == counts[block + 1]) continue;
    for (int64_t cell = block * kMaskBlockCells; cell < begin;
         cell += kMaskWordCells)
      number += __popcll(words[cell / kMaskWordCells]);
    const int64_t end = std::min(begin + kMaskCellsPerThread, scan.cells_end);
    GATHERD_SHORT_LOOP
    for (int64_t cell = begin; cell < end; cell += kMaskWordCells) {
      for (uint64_t bits = words[cell / kMaskWordCells]; bits != 0;
           bits &= bits - 1, ++number) {
        if (number >= scan.first && number < scan.end)
          positions[number - scan.first] = cell + __ffsll(bits) - 1;
      }
    }
  }
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_MASK_SCAN_CUH_
