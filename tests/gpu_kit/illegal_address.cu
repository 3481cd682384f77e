#include <cuda_runtime.h>

#include "tests/gpu_kit/illegal_address.h"

namespace gatherd {
namespace {

__global__ void WriteTo(int* address) { *address = 1; }

}  // namespace

void WriteToIllegalAddress() {
  WriteTo<<<1, 1>>>(nullptr);
  cudaDeviceSynchronize();
}

}  // namespace gatherd
