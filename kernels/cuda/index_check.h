// Checks indices that are on the device, so that the host need not fetch them.

#ifndef GATHERD_KERNELS_CUDA_INDEX_CHECK_H_
#define GATHERD_KERNELS_CUDA_INDEX_CHECK_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace gatherd::cuda {

// Sets `*outside` to 1 unless each of `count` integers of `width` bytes, 4 or
// 8, lies in [0, limit). Returns without waiting.
cudaError_t LaunchIndexCheck(const std::byte* indices, int64_t count,
                             int64_t width, int64_t limit, int* outside,
                             cudaStream_t stream);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_INDEX_CHECK_H_
