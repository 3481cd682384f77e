// The masked gather on raw device pointers:
//
//   const Launch launch = ChooseLaunch(plan, range, source_bytes);
//   EnqueueGather(launch, {source, tables, scratch, out}, stream);

#ifndef GATHERD_KERNELS_CUDA_ENQUEUE_H_
#define GATHERD_KERNELS_CUDA_ENQUEUE_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/cuda/launch.h"

namespace gatherd::cuda {

// Device pointers, all aligned to kWordBytes. The source and the tables can be
// read up to the next multiple of that.
struct Operands {
  const std::byte* source;
  std::span<const std::byte* const> tables;  // As TablesOf(plan).
  std::byte* scratch;                        // Of ScratchBytes(launch).
  std::byte* out;                            // Gets the range, and no more.
};

// 0, unless the plan has a mask or its program is spilled.
int64_t ScratchBytes(const Launch& launch);

// Returns without waiting for the kernels.
absl::Status EnqueueGather(const Launch& launch, const Operands& operands,
                           cudaStream_t stream);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_ENQUEUE_H_
