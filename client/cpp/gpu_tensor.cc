#include "client/cpp/gpu_tensor.h"

#include "client/cpp/internal/gpu.h"

namespace gatherd {

absl::Status CheckGpu(int gpu) { return internal::Gpu::Open(gpu).status(); }

}  // namespace gatherd
