#include "kernels/cuda/pool.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/kernels.h"

namespace gatherd::cuda {

absl::StatusOr<std::unique_ptr<Pool>> Pool::Create(int ordinal, int64_t limit) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  cudaMemPool_t handle = nullptr;
  GATHERD_RETURN_IF_ERROR(
      Check("creating a memory pool", cudaMemPoolCreate(&handle, &properties)));
  OwnedPool pool(handle);

  // Past this, a pool gives all spare memory back at every synchronise. It
  // counts live memory too, so Free does the trimming instead.
  uint64_t threshold = UINT64_MAX;
  GATHERD_RETURN_IF_ERROR(
      Check("setting up the memory pool",
            cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold,
                                    &threshold)));
  GATHERD_ASSIGN_OR_RETURN(OwnedStream frees, CreateStream());
  return std::make_unique<Pool>(std::move(pool), std::move(frees), limit);
}

absl::StatusOr<std::unique_ptr<Allocation>> Pool::Allocate(
    int64_t size, cudaStream_t stream) {
  const int64_t words = (size - 1) / kWordBytes + 1;
  int64_t used = used_;
  do {
    if (words > (limit_ - used) / kWordBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "out of device memory: ", size, " bytes are needed, but ", used,
          " of the limit of ", limit_, " are in use"));
    }
  } while (!used_.compare_exchange_weak(used, used + words * kWordBytes));

  const int64_t bytes = words * kWordBytes;
  void* data = nullptr;
  const cudaError_t error =
      cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream);
  if (error != cudaSuccess) {
    used_ -= bytes;
    return Check(absl::StrCat("allocating ", size, " bytes on the device"),
                 error);
  }
  return std::make_unique<Allocation>(*this, static_cast<std::byte*>(data),
                                      bytes);
}

// CUDA keeps a pool's addresses until its frees have retired.
Pool::~Pool() { Discard(cudaStreamSynchronize(frees_.get())); }

void Pool::Free(std::byte* data, int64_t size) {
  Discard(cudaFreeAsync(data, frees_.get()));
  const int64_t keep = (used_ -= size) + kSpareBytes;
  uint64_t reserved = 0;
  Discard(cudaMemPoolGetAttribute(
      pool_.get(), cudaMemPoolAttrReservedMemCurrent, &reserved));
  if (std::cmp_less_equal(reserved, keep)) return;
  // Only frees that the host has seen to be complete can be trimmed.
  Discard(cudaStreamSynchronize(frees_.get()));
  Discard(cudaMemPoolTrimTo(pool_.get(), keep));
}

}  // namespace gatherd::cuda
