// Brings the rows that the host has written to their places on the device.

#ifndef GATHERD_KERNELS_CUDA_PATCH_H_
#define GATHERD_KERNELS_CUDA_PATCH_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace gatherd::cuda {

struct PatchOperands {
  const int64_t* sectors;
  int64_t count;
  const std::byte* packed;
  std::byte* tensor;
  int64_t tensor_bytes;  // Whole words.
};

// As UnpackSectors. Returns without waiting.
cudaError_t LaunchPatch(const PatchOperands& patch, int64_t sector_bytes,
                        cudaStream_t stream);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_PATCH_H_
