// The row tier, which moves contiguous rows as whole words.

#ifndef GATHERD_KERNELS_CUDA_ROWS_CUH_
#define GATHERD_KERNELS_CUDA_ROWS_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/word.cuh"

namespace gatherd::cuda {

// Takes from `bytes` what the guards zero. Word i starts at byte `columns[i]`
// of row `rows[i]`.
template <typename Program, typename Index, typename Signed, size_t kCount>
__device__ __forceinline__ void ApplyGuards(
    const Program& program, const std::array<Index, kCount>& rows,
    const std::array<Signed, kCount>& columns,
    std::array<ByteSet, kCount>& bytes) {
  const auto width = static_cast<Signed>(program.width);
  GATHERD_SHORT_LOOP
  for (int g = 0; g < program.guard_count; ++g) {
    const Expression<Index>& guard = program.guards[g];
    const auto values = Evaluate(program, guard, rows);
    for (size_t i = 0; i < kCount; ++i) {
      // A guard keeps element e of the row if value + slope * e <= 0.
      const auto value = static_cast<Signed>(values[i]);
      if (guard.slope > 0) {
        bytes[i] &= BytesBelow((1 - value) * width - columns[i]);
      } else if (guard.slope < 0) {
        bytes[i] &= ~BytesBelow(value * width - columns[i]);
      } else if (value > 0) {
        bytes[i] = 0;
      }
    }
  }
}

// Fills `bytes` of each word from the source at its offset, which may have
// wrapped below 0. Only source words that hold a wanted byte are loaded, and
// all before the first is used.
template <bool kAligned, typename Index, size_t kCount, typename Load>
__device__ __forceinline__ void FillWords(
    std::array<Word, kCount>& words, const std::array<ByteSet, kCount>& bytes,
    const std::array<Index, kCount>& offsets, Load load) {
  std::array<Word, kCount> low{};
  std::array<Word, kCount> high{};
  std::array<uint32_t, kCount> skews;
  for (size_t i = 0; i < kCount; ++i) {
    skews[i] = kAligned ? 0 : offsets[i] % kWordBytes;
    const ByteSet wanted = bytes[i] << skews[i];
    if ((wanted & BytesBelow(kWordBytes)) != 0)
      low[i] = load(offsets[i] / kWordBytes);
    if (!kAligned && wanted > BytesBelow(kWordBytes))
      high[i] = load((offsets[i] + kWordBytes) / kWordBytes);
  }
  for (size_t i = 0; i < kCount; ++i)
    Fill(words[i], bytes[i],
         kAligned ? low[i] : Funnel(low[i], high[i], skews[i]));
}

// Lays the rows from `first_row` on end to end, and returns a thread's words of
// them: the one at byte `begin`, and others kStride bytes apart. Nothing is
// read for bytes from `end` on. `load` returns the source's word of a given
// number.
template <bool kAligned, size_t kCount, int kStride, typename Program,
          typename Index, typename Load>
__device__ __forceinline__ std::array<Word, kCount> GatherWords(
    const Program& program, Index first_row, Index begin, Index end,
    Load load) {
  using Signed = std::make_signed_t<Index>;
  const auto row_bytes = static_cast<Signed>(program.row_bytes);
  std::array<Index, kCount> rows;
  std::array<Signed, kCount> columns;  // Negative if the word starts earlier.
  std::array<ByteSet, kCount> missing;
  for (size_t i = 0; i < kCount; ++i) {
    const Index byte = std::min(begin + Index(i * kStride), end);
    const Index row = Divide(std::min(byte, end - 1), program.row_divisor);
    rows[i] = first_row + row;
    columns[i] = static_cast<Signed>(byte - row * program.row_bytes);
    missing[i] = BytesBelow(static_cast<Signed>(end - byte));
  }
  // Each turn takes from one row per word. An aligned word has no other.
  std::array<Word, kCount> words{};
  ByteSet any_missing;
  do {
    std::array<ByteSet, kCount> bytes = missing;
    for (size_t i = 0; i < kCount; ++i) {
      if (!kAligned) bytes[i] &= BytesBelow(row_bytes - columns[i]);
      missing[i] &= ~bytes[i];
    }
    ApplyGuards(program, rows, columns, bytes);
    auto offsets = Evaluate(program, program.offset, rows);
    for (size_t i = 0; i < kCount; ++i)
      offsets[i] = offsets[i] * program.width + columns[i];
    FillWords<kAligned>(words, bytes, offsets, load);

    any_missing = 0;
    for (size_t i = 0; i < kCount; ++i) {
      any_missing |= missing[i];
      if (missing[i] == 0) continue;
      ++rows[i];
      columns[i] -= row_bytes;
    }
  } while (any_missing != 0);
  return words;
}

template <typename Program, bool kAligned>
__global__ void GatherRows(const Program __grid_constant__ program,
                           const Word* source, Word* out) {
  using Index = typename Program::Index;
  constexpr int kCount = WordsPerThread(kAligned);
  constexpr int kStride = kBlockThreads * kWordBytes;
  constexpr Index kTile = RowTileBytes(kAligned);
  const Index size = program.end - program.begin;
  for (Index first = blockIdx.x * kTile + threadIdx.x * kWordBytes;
       first < size; first += gridDim.x * kTile) {
    const auto words = GatherWords<kAligned, kCount, kStride>(
        program, Index{0}, program.begin + first, program.end,
        [source](Index word) { return __ldg(source + word); });
    GATHERD_UNROLLED_LOOP
    for (int i = 0; i < kCount; ++i) {
      const Index at = first + i * kStride;
      if (at < size) StoreBytes(words[i], size - at, out + at / kWordBytes);
    }
  }
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_ROWS_CUH_
