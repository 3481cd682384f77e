#ifndef GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_BF16_H_
#define GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_BF16_H_

// Like CUDA's, it rounds a float to the nearest, and ties to even.
using __nv_bfloat16 = __bf16;  // NOLINT: the name is CUDA's.

#endif  // GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_BF16_H_
