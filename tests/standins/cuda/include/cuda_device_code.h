// What kernels use, and how they run on the CPU. cuda_runtime.h includes this
// after its types.

#ifndef GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_DEVICE_CODE_H_
#define GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_DEVICE_CODE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

// NOLINTBEGIN: the names and types are CUDA's.

#define __global__
#define __device__
#define __forceinline__ [[gnu::always_inline]] inline
// All threads share such a parameter; written after its type, so does this.
#define __grid_constant__ &
// A host thread runs one block at a time.
#define __shared__ static thread_local

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline thread_local constinit dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace gatherd::standin {

// Has `run_block` called once per block, with gridDim and blockIdx set.
cudaError_t LaunchGrid(const cudaLaunchConfig_t& config, size_t parameter_bytes,
                       std::function<void()> run_block);

// A Violation, unless the running kernel may read there.
void CheckKernelAddress(const void* address);

template <typename T>
void CheckKernelArgument(const T& argument) {
  if constexpr (std::is_pointer_v<T>) CheckKernelAddress(argument);
}

}  // namespace gatherd::standin

// Threads run one after another, and wait for each other in RunBlockPhase only.
template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config,
                               void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return gatherd::standin::LaunchGrid(
      *config, (sizeof(Parameters) + ...), [=, threads = config->blockDim.x] {
        (gatherd::standin::CheckKernelArgument(arguments), ...);
        blockDim.x = threads;
        for (unsigned thread = 0; thread < threads; ++thread) {
          threadIdx.x = thread;
          kernel(arguments...);
        }
      });
}

// Stands for `work` followed by a barrier. The block's first thread does the
// work of all, backwards, since a GPU promises no order.
template <typename Work>
void RunBlockPhase(Work work) {
  if (threadIdx.x != 0) return;
  for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) work();
  threadIdx.x = 0;
}

template <typename T>
void __stcs(T* address, T value) {
  *address = value;
}
template <typename T>
T __ldg(const T* address) {
  gatherd::standin::CheckKernelAddress(address);
  return *address;
}
// A volatile product cannot be fused with the sum that follows it.
inline float __fmul_rn(float a, float b) {
  const volatile float product = a * b;
  return product;
}
inline double __dmul_rn(double a, double b) {
  const volatile double product = a * b;
  return product;
}
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return uint64_t{a} * b >> 32;
}
inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return __uint128_t{a} * b >> 64;
}
inline int __popcll(uint64_t bits) {
  // std::popcount is a library call without a -march flag.
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
}
inline int __ffsll(uint64_t bits) {
  return bits == 0 ? 0 : std::countr_zero(bits) + 1;
}

// NOLINTEND

#endif  // GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_DEVICE_CODE_H_
