// Stands in for the part of the CUDA runtime that kernels/cuda uses, so that a
// host compiler can build it and the CPU can run it.

#ifndef GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_RUNTIME_H_
#define GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_RUNTIME_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

// NOLINTBEGIN: the names and types are CUDA's.

#define CUDART_VERSION 13000

#define __global__
#define __device__
#define __forceinline__ [[gnu::always_inline]] inline
// All threads share such a parameter; written after its type, so does this.
#define __grid_constant__ &

enum cudaError_t : int {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorIllegalAddress = 700,
  cudaErrorLaunchOutOfResources = 701,
  cudaErrorHostMemoryAlreadyRegistered = 712,
  cudaErrorNotSupported = 801,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
enum cudaMemAllocationType { cudaMemAllocationTypePinned = 1 };
enum cudaMemLocationType { cudaMemLocationTypeDevice = 1 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold = 4 };
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaHostAllocDefault = 0;
inline constexpr unsigned cudaHostRegisterDefault = 0;

using cudaStream_t = struct CUstream_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1)
      : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

struct cudaMemPoolProps {
  cudaMemAllocationType allocType;
  struct {
    cudaMemLocationType type;
    int id;
  } location;
};

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaMemGetInfo(size_t* available, size_t* total);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool,
                              const cudaMemPoolProps* properties);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void* value);
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool);
cudaError_t cudaMallocFromPoolAsync(void** data, size_t size,
                                    cudaMemPool_t pool, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* data, cudaStream_t stream);

cudaError_t cudaHostAlloc(void** data, size_t size, unsigned flags);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaHostRegister(void* data, size_t size, unsigned flags);
cudaError_t cudaHostUnregister(void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size,
                            cudaMemcpyKind kind, cudaStream_t stream);

inline thread_local constinit dim3 gridDim, blockIdx, threadIdx;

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

// Threads run one after another, so kernels must not wait for each other.
template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config,
                               void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return gatherd::standin::LaunchGrid(
      *config, (sizeof(Parameters) + ...), [=, threads = config->blockDim.x] {
        (gatherd::standin::CheckKernelArgument(arguments), ...);
        for (unsigned thread = 0; thread < threads; ++thread) {
          threadIdx.x = thread;
          kernel(arguments...);
        }
      });
}

template <typename T>
T __ldg(const T* address) {
  gatherd::standin::CheckKernelAddress(address);
  return *address;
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

#endif  // GATHERD_TESTS_STANDINS_CUDA_INCLUDE_CUDA_RUNTIME_H_
