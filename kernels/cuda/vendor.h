#ifndef GATHERD_KERNELS_CUDA_VENDOR_H_
#define GATHERD_KERNELS_CUDA_VENDOR_H_

#include "kernels/backend/backend.h"

namespace gatherd::cuda {

// NVIDIA GPUs, through the CUDA runtime.
Vendor GetVendor();

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_VENDOR_H_
