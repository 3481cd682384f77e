#ifndef GATHERD_KERNELS_CUDA_STREAM_H_
#define GATHERD_KERNELS_CUDA_STREAM_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/pool.h"

namespace gatherd::cuda {

// Opens a stream on the thread's current device, which is that of `pool`.
absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStreamOn(
    Pool& pool, std::span<std::byte> area);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_STREAM_H_
