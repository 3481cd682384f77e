#include <algorithm>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/index_check.h"

namespace gatherd::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 4096;

template <typename Index>
__global__ void CheckIndices(const Index* indices, int64_t count, int64_t limit,
                             int* outside) {
  bool inside = true;
  GATHERD_SHORT_LOOP
  for (int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x; n < count;
       n += int64_t{gridDim.x} * kThreads)
    inside &= indices[n] >= 0 && indices[n] < limit;
  if (!inside) *outside = 1;
}

}  // namespace

cudaError_t LaunchIndexCheck(const std::byte* indices, int64_t count,
                             int64_t width, int64_t limit, int* outside,
                             cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(std::min((count - 1) / kThreads + 1, kMostBlocks));
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  const auto launch = [&]<typename Index>(const Index* entries) {
    return cudaLaunchKernelEx(&config, CheckIndices<Index>, entries, count,
                              limit, outside);
  };
  return width == 4 ? launch(reinterpret_cast<const int32_t*>(indices))
                    : launch(reinterpret_cast<const int64_t*>(indices));
}

}  // namespace gatherd::cuda
