// The kernels of embedding_bag, which reduce rows as they read them.

#ifndef GATHERD_KERNELS_CUDA_BAGS_H_
#define GATHERD_KERNELS_CUDA_BAGS_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/program.h"

namespace gatherd::cuda {

// Small blocks spread a few hundred bags over all multiprocessors.
inline constexpr int kBagThreads = 128;

enum class Real : uint8_t { kFloat16, kBfloat16, kFloat32, kFloat64 };

// A Pooling, and a range of its output. A thread computes one unit of that: a
// word if the rows are aligned, and otherwise an element.
struct Bags {
  Real real;
  bool mean;
  bool max;
  const int64_t* starts;
  const void* weights;  // May be null.
  uint64_t begin;
  uint64_t end;
  uint64_t columns;
  Divisor<uint64_t> column_divisor;
};

// Row r is contiguous, and starts at unit first + pitch * ids[r] of the source.
struct ListedRows {
  bool aligned;
  bool narrow;
  const void* ids;  // If null, all are 0.
  int64_t first;
  int64_t pitch;
};

cudaError_t LaunchBags(int blocks, const Bags& bags, const ListedRows& rows,
                       const std::byte* source, std::byte* out,
                       cudaStream_t stream);

// For any rows. The program's n numbers their elements.
cudaError_t LaunchBags(int blocks, const Bags& bags, const SpilledProgram& rows,
                       const std::byte* source, std::byte* out,
                       cudaStream_t stream);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_BAGS_H_
