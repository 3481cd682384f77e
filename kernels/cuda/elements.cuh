// The element tier, which runs any plan.

#ifndef GATHERD_KERNELS_CUDA_ELEMENTS_CUH_
#define GATHERD_KERNELS_CUDA_ELEMENTS_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"

namespace gatherd::cuda {

template <typename Element>
struct alignas(PackLength(sizeof(Element)) * sizeof(Element)) Pack {
  static constexpr int kLength = PackLength(sizeof(Element));
  std::array<Element, kLength> elements;
};

// The elements that have these numbers.
template <typename Program, typename Element, typename Index, size_t kCount>
__device__ __forceinline__ std::array<Element, kCount> GatherAt(
    const Program& program, const Element* source,
    const std::array<Index, kCount>& numbers) {
  uint32_t dropped = 0;
  GATHERD_SHORT_LOOP
  for (int g = 0; g < program.guard_count; ++g) {
    const auto values = Evaluate(program, program.guards[g], numbers);
    for (size_t i = 0; i < kCount; ++i) {
      if (static_cast<std::make_signed_t<Index>>(values[i]) > 0)
        dropped |= 1U << i;
    }
  }
  const auto offsets = Evaluate(program, program.offset, numbers);
  std::array<Element, kCount> elements{};
  for (size_t i = 0; i < kCount; ++i) {
    if ((dropped >> i & 1) == 0) elements[i] = __ldg(source + offsets[i]);
  }
  return elements;
}

// The elements from number `first` on. Past the range, the last one repeats.
template <typename Program, typename Element, typename Index>
__device__ __forceinline__ Pack<Element> GatherPack(const Program& program,
                                                    const Element* source,
                                                    Index first) {
  constexpr int kLength = Pack<Element>::kLength;
  std::array<Index, kLength> numbers;
  for (int i = 0; i < kLength; ++i)
    numbers[i] = std::min(first + i, program.end - 1);
  return {GatherAt(program, source, numbers)};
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

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_ELEMENTS_CUH_
