// The stand-in runtime. Work runs as late as CUDA allows: when its stream is
// synchronised, on the thread that waits.

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>
#include <utility>
#include <vector>

#include "tests/standins/cuda/device.h"
#include "tests/standins/cuda/driver.h"
#include "tests/standins/faults.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

// It keeps what was freed until it is trimmed, and can trim only what a
// synchronise has since shown to be free.
struct CUmemPoolHandle_st {
  gatherd::standin::Gpu& gpu;
  std::mutex mutex = {};
  int64_t used = 0;
  int64_t unseen_frees = 0;
  int64_t reserved = 0;

  void Reserve(int64_t bytes) {
    gpu.faults().counter(gatherd::standin::Counter::kBytesReserved) = reserved =
        bytes;
  }
};

struct CUstream_st {
  gatherd::standin::Gpu& gpu;
  std::mutex mutex = {};
  std::vector<std::function<void()>> queue = {};
};

// NOLINTEND(readability-identifier-naming)

namespace gatherd::standin {
namespace {

using Kind = Gpu::Kind;

constexpr std::align_val_t kAlignment{256};

thread_local cudaError_t last_error = cudaSuccess;
// The allocations that the running kernel has been seen to use.
thread_local std::vector<std::span<const std::byte>> kernel_memory;

// Each of a pool's allocations has this in front of it.
struct alignas(static_cast<size_t>(kAlignment)) PoolHeader {
  cudaMemPool_t pool;
  int64_t size;
};

cudaError_t Fail(cudaError_t error) { return last_error = error; }

Gpu& CurrentGpu() {
  // CUDA would choose device 0, which is wrong for any other.
  if (Gpu::Current() == nullptr)
    Violation("this thread has not set its device");
  return *Gpu::Current();
}

// Starts a call. `recoverable` is its error if it is told to fail mildly.
cudaError_t Enter(Gpu& gpu, cudaError_t recoverable = cudaSuccess) {
  const Fault fault = gpu.faults().OnCall();
  if (fault == Fault::kSticky) gpu.set_lost(true);
  if (gpu.lost()) return Fail(cudaErrorIllegalAddress);
  if (fault == Fault::kRecoverable && recoverable != cudaSuccess)
    return Fail(recoverable);
  return cudaSuccess;
}

Gpu& GpuOf(cudaStream_t stream) {
  if (CurrentGpu().Find(Kind::kStream, stream).empty())
    Violation("the stream is not one of the current device's");
  return stream->gpu;
}

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(stream->mutex);
  stream->queue.push_back(std::move(work));
}

void Drain(cudaStream_t stream) {
  const std::scoped_lock lock(stream->mutex);
  for (const auto& work : std::exchange(stream->queue, {})) work();
}

bool Covers(std::span<const std::byte> bytes, const void* start, size_t size) {
  const auto* first = static_cast<const std::byte*>(start);
  return first >= bytes.data() && first + size <= bytes.data() + bytes.size();
}

void Copy(Gpu& gpu, void* to, const void* from, size_t size, bool to_host) {
  gpu.CheckCopy(to, !to_host, from, to_host, size);
  gpu.faults().counter(to_host ? Counter::kBytesToHost
                               : Counter::kBytesToDevice) +=
      static_cast<int64_t>(size);
  const std::span bytes(static_cast<const std::byte*>(from), size);
  if (to_host && !gpu.lost() &&
      FaultInjector::OnResult(bytes) == Fault::kSticky) {
    gpu.set_lost(true);
  }
  if (gpu.lost()) {
    std::memset(to, kGarbage, size);
  } else {
    std::memcpy(to, from, size);
  }
}

// A kernel that used registered memory may have put a result at its start.
void InspectResults(Gpu& gpu) {
  for (const std::span<const std::byte> memory : kernel_memory) {
    if (gpu.Find(Kind::kRegistered, memory.data()).empty()) continue;
    std::array<std::byte, 8> start{};
    auto* const bytes = const_cast<std::byte*>(memory.data());
    // A curse must not stay there for the next request.
    std::ranges::swap_ranges(start, std::span(bytes, start.size()));
    if (FaultInjector::OnResult(start) == Fault::kSticky) {
      gpu.set_lost(true);
    } else {
      std::ranges::copy(start, bytes);
    }
  }
}

}  // namespace

cudaError_t LaunchGrid(const cudaLaunchConfig_t& config, size_t parameter_bytes,
                       std::function<void()> run_block) {
  Gpu& gpu = GpuOf(config.stream);
  if (const auto error = Enter(gpu, cudaErrorLaunchOutOfResources))
    return error;
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1)
    Violation("the stand-in runs one-dimensional grids only");
  if (parameter_bytes > 4096) Violation("a kernel's parameters are too large");
  if (grid.x == 0 || grid.x >= 1U << 31 || block.x == 0 || block.x > 1024)
    return Fail(cudaErrorInvalidConfiguration);
  ++gpu.faults().counter(Counter::kLaunches);
  Enqueue(config.stream, [&gpu, grid, run_block = std::move(run_block)] {
    kernel_memory.clear();
    gridDim = grid;
    // Backwards, since a GPU promises no order.
    for (blockIdx.x = grid.x; blockIdx.x-- > 0 && !gpu.lost();) run_block();
    InspectResults(gpu);
  });
  return cudaSuccess;
}

void CheckKernelAddress(const void* address) {
  const auto covers = [&](auto bytes) { return Covers(bytes, address, 1); };
  if (std::ranges::any_of(kernel_memory, covers)) return;
  const Gpu& gpu = CurrentGpu();
  for (const Kind kind :
       {Kind::kMemory, Kind::kMapped, Kind::kPinned, Kind::kRegistered}) {
    const std::span<const std::byte> memory = gpu.Find(kind, address);
    if (memory.empty()) continue;
    kernel_memory.push_back(memory);
    return;
  }
  Violation("a kernel was given an address outside device memory");
}

}  // namespace gatherd::standin

// NOLINTBEGIN(readability-identifier-naming,google-build-using-namespace)
using namespace gatherd::standin;

cudaError_t cudaGetLastError() {
  if (Gpu::Current() != nullptr && Gpu::Current()->lost())
    last_error = cudaErrorIllegalAddress;
  return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorIllegalAddress) return "illegal address";
  return "the call was refused";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned /*version*/,
    // NOLINTNEXTLINE(google-runtime-int)
    unsigned long long /*flags*/, void* /*status*/) {
  *function = FindDriverFunction(name);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* const obstacle = std::getenv("GATHERD_STANDIN_NOT_READY_WHILE");
  if (obstacle != nullptr && std::filesystem::exists(obstacle))
    return Fail(cudaErrorSystemNotReady);
  *count = Gpu::Count();
  return *count > 0 ? cudaSuccess : Fail(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= Gpu::Count())
    return Fail(cudaErrorInvalidDevice);
  Gpu& gpu = Gpu::At(ordinal);
  if (const auto error = Enter(gpu, cudaErrorMemoryAllocation)) return error;
  Gpu::Current() = &gpu;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorInvalidValue)) return error;
  *total = Gpu::kMemoryBytes;
  *available = Gpu::kMemoryBytes - gpu.memory_used();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream,
                                      unsigned /*flags*/) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorMemoryAllocation)) return error;
  *stream = new CUstream_st{gpu};
  gpu.Hold(Kind::kStream, *stream, sizeof(CUstream_st));
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Gpu& gpu = GpuOf(stream);
  Enter(gpu);
  ++gpu.faults().counter(Counter::kSynchronises);
  Drain(stream);
  return gpu.lost() ? Fail(cudaErrorIllegalAddress) : cudaSuccess;
}

// Calls that release something do so even when they fail, so that a test can
// look for leaks after a sticky error too.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t error = Enter(stream->gpu);
  Drain(stream);
  stream->gpu.Release(Kind::kStream, stream);
  delete stream;
  return error;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool,
                              const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice) {
    return Fail(cudaErrorInvalidValue);
  }
  Gpu& gpu = Gpu::At(properties->location.id);
  if (const auto error = Enter(gpu, cudaErrorNotSupported)) return error;
  *pool = new CUmemPoolHandle_st{gpu};
  (*pool)->Reserve(0);
  gpu.Hold(Kind::kPool, *pool, sizeof(CUmemPoolHandle_st));
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return Enter(pool->gpu, cudaErrorInvalidValue);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void* value) {
  if (attribute != cudaMemPoolAttrReservedMemCurrent)
    Violation("the stand-in lacks that attribute");
  if (const auto error = Enter(pool->gpu, cudaErrorInvalidValue)) return error;
  const std::scoped_lock lock(pool->mutex);
  *static_cast<uint64_t*>(value) = pool->reserved;
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
  if (const auto error = Enter(pool->gpu, cudaErrorInvalidValue)) return error;
  const std::scoped_lock lock(pool->mutex);
  pool->Reserve(std::min(
      pool->reserved,
      std::max(pool->used + pool->unseen_frees, static_cast<int64_t>(keep))));
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  const cudaError_t error = Enter(pool->gpu);
  pool->gpu.Release(Kind::kPool, pool);
  delete pool;
  return error;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t size,
                                    cudaMemPool_t pool, cudaStream_t stream) {
  Gpu& gpu = GpuOf(stream);
  if (&pool->gpu != &gpu) Violation("the pool is another device's");
  if (const auto error = Enter(gpu, cudaErrorMemoryAllocation)) return error;
  if (std::cmp_greater(size, Gpu::kMemoryBytes - gpu.memory_used()))
    return Fail(cudaErrorMemoryAllocation);
  const auto bytes = static_cast<int64_t>(size);
  auto* header = new (operator new(sizeof(PoolHeader) + size, kAlignment))
      PoolHeader{pool, bytes};
  void* const memory = header + 1;
  gpu.Hold(Kind::kPromised, memory, size);
  ++gpu.faults().counter(Counter::kAllocations);
  // Pages of a huge block stay untouched, so that a test can afford one.
  *data = std::memset(memory, kGarbage, std::min<size_t>(size, 64 << 20));
  Enqueue(stream, [&gpu, memory] { gpu.Deliver(memory); });
  const std::scoped_lock lock(pool->mutex);
  pool->used += bytes;
  pool->Reserve(std::max(pool->reserved, pool->used));
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  Gpu& gpu = GpuOf(stream);
  const cudaError_t error = Enter(gpu);
  // As early as CUDA allows, so that any other stream's use comes too late.
  gpu.Release(Kind::kMemory, data);
  PoolHeader* const header = static_cast<PoolHeader*>(data) - 1;
  auto [pool, size] = *header;
  operator delete(header, kAlignment);
  {
    const std::scoped_lock lock(pool->mutex);
    pool->used -= size;
    pool->unseen_frees += size;
  }
  Enqueue(stream, [pool, size] {
    const std::scoped_lock lock(pool->mutex);
    pool->unseen_frees -= size;
  });
  return error;
}

cudaError_t cudaMalloc(void** data, size_t size) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorMemoryAllocation)) return error;
  // Only the start, or every worker would take long to start.
  *data = std::memset(operator new(size, kAlignment), kGarbage,
                      std::min<size_t>(size, 64 << 10));
  gpu.Hold(Kind::kPromised, *data, size);
  gpu.Deliver(*data);
  ++gpu.faults().counter(Counter::kAllocations);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const cudaError_t error = Enter(CurrentGpu());
  CurrentGpu().Release(Kind::kMemory, data);
  operator delete(data, kAlignment);
  return error;
}

cudaError_t cudaHostAlloc(void** data, size_t size, unsigned /*flags*/) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorMemoryAllocation)) return error;
  *data = std::memset(operator new(size, kAlignment), kGarbage, size);
  gpu.Hold(Kind::kPinned, *data, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  const cudaError_t error = Enter(CurrentGpu());
  CurrentGpu().Release(Kind::kPinned, data);
  operator delete(data, kAlignment);
  return error;
}

cudaError_t cudaHostRegister(void* data, size_t size, unsigned /*flags*/) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorNotSupported)) return error;
  if (size == 0) return Fail(cudaErrorInvalidValue);
  ++gpu.faults().counter(Counter::kPins);
  return gpu.Hold(Kind::kRegistered, data, size)
             ? cudaSuccess
             : Fail(cudaErrorHostMemoryAlreadyRegistered);
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* data,
                                     unsigned /*flags*/) {
  Gpu& gpu = CurrentGpu();
  if (const auto error = Enter(gpu, cudaErrorInvalidValue)) return error;
  if (gpu.Find(Kind::kRegistered, data).empty())
    return Fail(cudaErrorInvalidValue);
  *mapped = data;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* data) {
  const cudaError_t error = Enter(CurrentGpu());
  CurrentGpu().Release(Kind::kRegistered, data);
  return error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  Gpu& gpu = GpuOf(stream);
  if (const auto error = Enter(gpu, cudaErrorInvalidValue)) return error;
  Enqueue(stream, [&gpu, to, from, size, kind] {
    Copy(gpu, to, from, size, kind == cudaMemcpyDeviceToHost);
  });
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming,google-build-using-namespace)
