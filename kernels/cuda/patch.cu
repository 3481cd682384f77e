#include "kernels/cuda/patch.h"

namespace gatherd::cuda {
namespace {

// A block for each sector, and a thread for each of its words.
__global__ void PatchSectors(const int64_t* sectors, const uint4* packed,
                             uint4* tensor, int64_t words) {
  const int64_t word = sectors[blockIdx.x] * blockDim.x + threadIdx.x;
  if (word < words)
    tensor[word] = packed[int64_t{blockIdx.x} * blockDim.x + threadIdx.x];
}

}  // namespace

cudaError_t LaunchPatch(const PatchOperands& patch, int64_t sector_bytes,
                        cudaStream_t stream) {
  constexpr int64_t kWord = sizeof(uint4);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(patch.count);
  config.blockDim = dim3(sector_bytes / kWord);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, PatchSectors, patch.sectors,
                            reinterpret_cast<const uint4*>(patch.packed),
                            reinterpret_cast<uint4*>(patch.tensor),
                            patch.tensor_bytes / kWord);
}

}  // namespace gatherd::cuda
