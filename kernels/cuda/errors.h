// Sorts CUDA's errors into the three kinds that backend.h knows. Every code
// that the runtime returns passes through here, so that none lingers on its
// thread.

#ifndef GATHERD_KERNELS_CUDA_ERRORS_H_
#define GATHERD_KERNELS_CUDA_ERRORS_H_

#include <cuda_runtime.h>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gatherd::cuda {

absl::Status Check(absl::string_view action, cudaError_t error);

// Any failure poisons, since nobody knows what the stream has done or will do.
absl::Status Synchronize(cudaStream_t stream);

// For destructors. An error that matters is sticky: the next call reports it.
void Discard(cudaError_t error);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_ERRORS_H_
