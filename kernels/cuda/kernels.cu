#include <algorithm>
#include <array>
#include <type_traits>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/word.cuh"

namespace gatherd::cuda {
namespace {

constexpr int kWarpThreads = 32;

// One row of the output. All are byte numbers in the whole output.
template <typename Index>
struct Row {
  Index end;
  Index kept_begin;
  Index kept_end;
  Index to_source;  // Added to a byte's number, gives its offset in the source.
};

template <typename Program, typename Index>
__device__ __forceinline__ Row<Index> RowAround(const Program& program,
                                                Index byte) {
  using Signed = std::make_signed_t<Index>;
  const std::array<Index, 1> number = {Divide(byte, program.row_divisor)};
  const Index begin = number[0] * program.row_bytes;
  const auto width = static_cast<Signed>(program.width);
  const auto size = static_cast<Signed>(program.row_bytes);
  // A guard keeps column c if value + slope * c <= 0.
  Signed kept_begin = 0;
  Signed kept_end = size;
  GATHERD_SHORT_LOOP
  for (int g = 0; g < program.guard_count; ++g) {
    const Expression<Index>& guard = program.guards[g];
    const auto value = static_cast<Signed>(Evaluate(program, guard, number)[0]);
    if (guard.slope > 0) {
      kept_end = std::min(kept_end, (1 - value) * width);
    } else if (guard.slope < 0) {
      kept_begin = std::max(kept_begin, value * width);
    } else if (value > 0) {
      kept_end = 0;
    }
  }
  return {begin + program.row_bytes, begin + std::min(kept_begin, size),
          begin + std::max(kept_end, Signed{0}),
          Evaluate(program, program.offset, number)[0] * program.width - begin};
}

// Assembles bytes [begin, end) of the output from the rows that they cross.
// `row` is one that starts no later, and is left at the last one.
template <typename Program, typename Index>
__device__ __forceinline__ Word GatherWord(const Program& program,
                                           const Word* source, Index begin,
                                           Index end, Row<Index>& row) {
  Word word{};
  for (Index byte = begin; byte < end; byte = row.end) {
    if (byte >= row.end) row = RowAround(program, byte);
    const Index from = std::max(byte, row.kept_begin);
    const Index to = std::min(end, row.kept_end);
    if (from >= to) continue;
    const Word part =
        LoadBytes(source, begin + row.to_source, static_cast<int>(from - begin),
                  static_cast<int>(to - begin));
    word.low |= part.low;
    word.high |= part.high;
  }
  return word;
}

// A warp writes neighbouring words, and then the next ones, so that a thread
// tends to stay in a row that it has already looked up.
template <typename Program>
__global__ void GatherRows(const Program __grid_constant__ program,
                           const Word* source, Word* out) {
  using Index = typename Program::Index;
  const Index size = program.end - program.begin;
  const Index lane = threadIdx.x % kWarpThreads;
  const Index first_word = (threadIdx.x - lane) * kWordsPerThread + lane;
  Row<Index> row{};
  for (Index tile = blockIdx.x; tile <= (size - 1) / kRowTileBytes;
       tile += gridDim.x) {
    Index at = tile * kRowTileBytes + first_word * kWordBytes;
    GATHERD_SHORT_LOOP
    for (int turn = 0; turn < kWordsPerThread && at < size; ++turn) {
      const Index count = std::min(size - at, Index{kWordBytes});
      const Index begin = program.begin + at;
      StoreBytes(GatherWord(program, source, begin, begin + count, row),
                 static_cast<int>(count), out + at / kWordBytes);
      at += kWarpThreads * kWordBytes;
    }
  }
}

template <typename Element>
struct alignas(PackLength(sizeof(Element)) * sizeof(Element)) Pack {
  static constexpr int kLength = PackLength(sizeof(Element));
  std::array<Element, kLength> elements;
};

// The elements from number `first` on. Past the range, the last one repeats.
template <typename Program, typename Element, typename Index>
__device__ __forceinline__ Pack<Element> GatherPack(const Program& program,
                                                    const Element* source,
                                                    Index first) {
  constexpr int kLength = Pack<Element>::kLength;
  std::array<Index, kLength> numbers;
  for (int i = 0; i < kLength; ++i)
    numbers[i] = std::min(first + i, program.end - 1);
  uint32_t dropped = 0;
  GATHERD_SHORT_LOOP
  for (int g = 0; g < program.guard_count; ++g) {
    const auto values = Evaluate(program, program.guards[g], numbers);
    for (int i = 0; i < kLength; ++i) {
      if (static_cast<std::make_signed_t<Index>>(values[i]) > 0)
        dropped |= 1U << i;
    }
  }
  const auto offsets = Evaluate(program, program.offset, numbers);
  Pack<Element> pack{};
  for (int i = 0; i < kLength; ++i) {
    if ((dropped >> i & 1) == 0) pack.elements[i] = source[offsets[i]];
  }
  return pack;
}

template <typename Program, typename Element>
__global__ void GatherElements(const Program __grid_constant__ program,
                               const Element* source, Element* out) {
  using Index = typename Program::Index;
  constexpr Index kLength = Pack<Element>::kLength;
  const Index size = program.end - program.begin;
  for (Index at = (Index{blockIdx.x} * kBlockThreads + threadIdx.x) * kLength;
       at < size; at += Index{gridDim.x} * kBlockThreads * kLength) {
    const Pack<Element> pack = GatherPack(program, source, program.begin + at);
    if (size - at >= kLength) {
      reinterpret_cast<Pack<Element>*>(out)[at / kLength] = pack;
      continue;
    }
    for (Index i = 0; i < kLength; ++i) {
      if (at + i < size) out[at + i] = pack.elements[i];
    }
  }
}

// A warp shares a block of the mask. Each thread counts the true cells before
// its own, and all read the same address as they do so.
__global__ void ScanMask(const MaskScan scan, const uint64_t* words,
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

cudaLaunchConfig_t ConfigOf(int blocks, cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream;
  return config;
}

}  // namespace

template <typename Program>
cudaError_t LaunchGather(Tier tier, int blocks, const Program& program,
                         const std::byte* source, std::byte* out,
                         cudaStream_t stream) {
  static_assert(sizeof(Program) + 2 * sizeof(void*) <= 4096,
                "too large for a kernel's parameters");
  const cudaLaunchConfig_t config = ConfigOf(blocks, stream);
  if (tier == Tier::kRows) {
    return cudaLaunchKernelEx(&config, GatherRows<Program>, program,
                              reinterpret_cast<const Word*>(source),
                              reinterpret_cast<Word*>(out));
  }
  const auto launch = [&](auto element) {
    using Element = decltype(element);
    return cudaLaunchKernelEx(&config, GatherElements<Program, Element>,
                              program, reinterpret_cast<const Element*>(source),
                              reinterpret_cast<Element*>(out));
  };
  if (program.width == 1) return launch(uint8_t{});
  if (program.width == 2) return launch(uint16_t{});
  if (program.width == 4) return launch(uint32_t{});
  if (program.width == 8) return launch(uint64_t{});
  return launch(Word{});
}

template cudaError_t LaunchGather(Tier, int, const NarrowProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);
template cudaError_t LaunchGather(Tier, int, const WideProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);
template cudaError_t LaunchGather(Tier, int, const SpilledProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);

cudaError_t LaunchMaskScan(int blocks, const MaskScan& scan,
                           const uint64_t* words, const int64_t* counts,
                           int64_t* positions, cudaStream_t stream) {
  const cudaLaunchConfig_t config = ConfigOf(blocks, stream);
  return cudaLaunchKernelEx(&config, ScanMask, scan, words, counts, positions);
}

}  // namespace gatherd::cuda
