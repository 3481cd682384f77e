// The column tier, which picks the same columns from every row.
//
// Scattered reads are several times cheaper in shared memory than in the cache.
// So a block copies a group of source rows there, as whole words, and picks
// from the copy. Every group has the same picks, which a block looks up only
// once.

#ifndef GATHERD_KERNELS_CUDA_COLUMNS_CUH_
#define GATHERD_KERNELS_CUDA_COLUMNS_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/word.cuh"

namespace gatherd::cuda {

#ifdef __CUDACC__
// Has the whole block do `work` before it goes on. Threads keep nothing of
// their own from one phase to the next, so that the tests can run them in turn.
template <typename Work>
__device__ __forceinline__ void RunBlockPhase(Work work) {
  work();
  __syncthreads();
}
#endif

struct Stage {
  // The start of each source row of the group, end to end.
  std::array<Word, kStageBytes / kWordBytes> windows;
  // For each output element of the group, its byte in `windows`, or kMissed.
  std::array<uint16_t, kStagePicks> picks;
};

// The size of a window is only a guess, so a column may lie outside it.
inline constexpr uint32_t kMissed = kStageBytes;

// How many picks a thread has in flight.
inline constexpr int kPickBatch = 8;
static_assert(kStagePicks % (kPickBatch * kBlockThreads) == 0);

template <typename Program>
__device__ __forceinline__ void LookUpPicks(const Program& program,
                                            Stage& stage) {
  using Index = typename Program::Index;
  const Columns<Index>& columns = program.columns;
  const auto count = static_cast<uint32_t>(columns.group_rows * columns.count);
  for (uint32_t first = threadIdx.x; first < count;
       first += kPickBatch * kBlockThreads) {
    std::array<Index, kPickBatch> rows;
    std::array<Index, kPickBatch> numbers;
    for (int i = 0; i < kPickBatch; ++i) {
      const Index pick = std::min(first + i * kBlockThreads, count - 1);
      rows[i] = Divide(pick, columns.divisor);
      numbers[i] = pick - rows[i] * columns.count;
    }
    const auto offsets = Evaluate(program, columns.offset, numbers);
    for (int i = 0; i < kPickBatch; ++i) {
      const Index byte = offsets[i] * program.width;
      stage.picks[first + i * kBlockThreads] =
          byte < program.row_bytes ? rows[i] * program.row_bytes + byte
                                   : kMissed;
    }
  }
}

template <bool kAligned, typename Program, typename Index>
__device__ __forceinline__ void CopyWindows(const Program& program,
                                            const Word* source, Index first_row,
                                            Index rows, Stage& stage) {
  constexpr int kCount = WordsPerThread(kAligned);
  constexpr int kStride = kBlockThreads * kWordBytes;
  static_assert(kStageBytes % (kCount * kStride) == 0);
  // A window may reach outside the source, where no column lies.
  const auto load = [&](Index word) {
    return __ldg(source + std::min(word, program.columns.last_source_word));
  };
  const Index size = rows * program.row_bytes;
  for (Index first = threadIdx.x * kWordBytes; first < size;
       first += kCount * kStride) {
    const auto words = GatherWords<kAligned, kCount, kStride>(
        program, first_row, first, size, load);
    for (int i = 0; i < kCount; ++i)
      stage.windows[(first + i * kStride) / kWordBytes] = words[i];
  }
}

// Writes the part of the range that lies in the group.
template <typename Element, typename Program, typename Index>
__device__ __forceinline__ void PickColumns(const Program& program,
                                            const Stage& stage, Index first_row,
                                            Index rows, const Element* source,
                                            Element* out) {
  const Columns<Index>& columns = program.columns;
  const Index origin = first_row * columns.count;
  // These count from the group's first element.
  const auto begin = static_cast<int>(std::max(origin, program.begin) - origin);
  const auto end =
      static_cast<int>(std::min(rows * columns.count, program.end - origin));
  const auto thread = static_cast<int>(threadIdx.x);
  out += origin + begin - program.begin;
  const auto* windows = reinterpret_cast<const std::byte*>(&stage.windows);

  uint32_t seen = 0;
  for (int first = thread; first < end; first += kPickBatch * kBlockThreads) {
    std::array<Element, kPickBatch> elements;
    for (int i = 0; i < kPickBatch; ++i) {
      const uint32_t pick = stage.picks[first + i * kBlockThreads];
      seen |= pick;
      elements[i] = *reinterpret_cast<const Element*>(windows + pick % kMissed);
    }
    for (int i = 0; i < kPickBatch; ++i) {
      const int at = first + i * kBlockThreads;
      if (at >= begin && at < end) __stcs(out + (at - begin), elements[i]);
    }
  }
  if (seen < kMissed) return;
  GATHERD_SHORT_LOOP
  for (int at = thread; at < end; at += kBlockThreads) {
    if (at < begin || stage.picks[at] != kMissed) continue;
    const std::array<Index, 1> row = {Divide(origin + at, columns.divisor)};
    const std::array<Index, 1> column = {origin + at - row[0] * columns.count};
    out[at - begin] = source[Evaluate(program, program.offset, row)[0] +
                             Evaluate(program, columns.offset, column)[0]];
  }
}

template <typename Program, typename Element>
__global__ void GatherColumns(const Program __grid_constant__ program,
                              const Element* source, Element* out) {
  using Index = typename Program::Index;
  __shared__ Stage stage;
  const Columns<Index>& columns = program.columns;
  const auto* words = reinterpret_cast<const Word*>(source);
  const Index end_row = Divide(program.end - 1, columns.divisor) + 1;
  RunBlockPhase([&] { LookUpPicks(program, stage); });
  for (Index row = Divide(program.begin, columns.divisor) +
                   blockIdx.x * columns.group_rows;
       row < end_row; row += gridDim.x * columns.group_rows) {
    const Index rows = std::min(columns.group_rows, end_row - row);
    RunBlockPhase([&] {
      if (program.aligned) {
        CopyWindows<true>(program, words, row, rows, stage);
      } else {
        CopyWindows<false>(program, words, row, rows, stage);
      }
    });
    RunBlockPhase([&] { PickColumns(program, stage, row, rows, source, out); });
  }
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_COLUMNS_CUH_
