// Tensors on the caller's own NVIDIA GPU. The driver is loaded on first use.

#ifndef GATHERD_CLIENT_CPP_GPU_TENSOR_H_
#define GATHERD_CLIENT_CPP_GPU_TENSOR_H_

#include <memory>

#include "absl/status/status.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// A row-major array in the memory of one of this process's GPUs.
struct GpuTensor {
  TensorType type;
  int gpu = 0;  // Its CUDA ordinal.
  void* data = nullptr;

  // An input is read after the work that this cudaStream_t has been given. A
  // result is complete, so any stream may use it.
  void* stream = nullptr;

  // Keeps the memory alive. A result's is reused only after the work that was
  // enqueued, on any stream, before the last copy of this went.
  std::shared_ptr<const void> owner = nullptr;
};

// Asks for results on a GPU.
struct ToGpu {
  int gpu = 0;

  // Whether results that pass through the host may stay there, for a caller
  // that would rather copy them into memory of its own.
  bool or_host = false;
};

// Fails, saying why, unless this process can have tensors on that GPU.
absl::Status CheckGpu(int gpu);

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_GPU_TENSOR_H_
