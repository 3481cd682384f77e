// Evaluates a program's expressions, for several numbers at once so that their
// table reads are in flight together.

#ifndef GATHERD_KERNELS_CUDA_EVALUATE_CUH_
#define GATHERD_KERNELS_CUDA_EVALUATE_CUH_

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/program.h"

// A short loop seldom turns more than twice, so unrolling only adds code. One
// that indexes an array must be unrolled for the array to stay in registers.
#ifdef __CUDACC__
#define GATHERD_SHORT_LOOP _Pragma("unroll 1")
#define GATHERD_UNROLLED_LOOP _Pragma("unroll")
#else
#define GATHERD_SHORT_LOOP
#define GATHERD_UNROLLED_LOOP
#endif

namespace gatherd::cuda {

__device__ __forceinline__ uint32_t Divide(uint32_t n, Divisor<uint32_t> by) {
  return (__umulhi(n, by.magic) + n) >> by.shift;
}

__device__ __forceinline__ uint64_t Divide(uint64_t n, Divisor<uint64_t> by) {
  return (__umul64hi(n, by.magic) + n) >> by.shift;
}

template <typename Program, typename Index, size_t kCount>
__device__ __forceinline__ std::array<Index, kCount> Evaluate(
    const Program& program, const Sum<Index>& sum,
    const std::array<Index, kCount>& numbers) {
  std::array<Index, kCount> values;
  for (size_t i = 0; i < kCount; ++i) values[i] = sum.constant;
  GATHERD_SHORT_LOOP
  for (int t = sum.terms_begin; t < sum.terms_end; ++t) {
    const Term<Index> term = program.terms[t];
    for (size_t i = 0; i < kCount; ++i)
      values[i] += term.factor * Divide(numbers[i], term.divisor);
  }
  return values;
}

template <typename Program, typename Index, size_t kCount>
__device__ __forceinline__ std::array<Index, kCount> Evaluate(
    const Program& program, const Expression<Index>& expression,
    const std::array<Index, kCount>& numbers) {
  auto values = Evaluate(program, expression.sum, numbers);
  GATHERD_SHORT_LOOP
  for (int r = expression.reads_begin; r < expression.reads_end; ++r) {
    const Read<Index> read = program.reads[r];
    const auto positions = Evaluate(program, read.position, numbers);
    const auto add = [&](const auto* entries) {
      for (size_t i = 0; i < kCount; ++i)
        values[i] +=
            read.scale * static_cast<Index>(__ldg(entries + positions[i]));
    };
    if (read.narrow) {
      add(static_cast<const int32_t*>(read.table));
    } else {
      add(static_cast<const int64_t*>(read.table));
    }
  }
  return values;
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_EVALUATE_CUH_
