// Ownership of the CUDA runtime's objects.

#ifndef GATHERD_KERNELS_CUDA_HANDLES_H_
#define GATHERD_KERNELS_CUDA_HANDLES_H_

#include <cuda_runtime.h>

#include <memory>
#include <type_traits>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "kernels/cuda/errors.h"

namespace gatherd::cuda {

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { Discard(kRelease(handle)); }
};

template <typename Handle, auto kRelease>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedPool = Owned<cudaMemPool_t, cudaMemPoolDestroy>;
using OwnedMemory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;
using Registration = Owned<void*, cudaHostUnregister>;

inline absl::StatusOr<OwnedStream> CreateStream() {
  cudaStream_t stream = nullptr;
  GATHERD_RETURN_IF_ERROR(
      Check("creating a stream",
            cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  return OwnedStream(stream);
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_HANDLES_H_
