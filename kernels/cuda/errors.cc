#include "kernels/cuda/errors.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "kernels/backend/backend.h"

namespace gatherd::cuda {
namespace {

// By number, since older toolkits lack some of the names.
constexpr std::array kFatalErrors = {
    // CUDA demands a new process after these.
    226,  // Contained
    700,  // IllegalAddress
    702,  // LaunchTimeout
    710,  // Assert
    714,  // HardwareStackError
    715,  // IllegalInstruction
    716,  // MisalignedAddress
    717,  // InvalidAddressSpace
    718,  // InvalidPc
    719,  // LaunchFailure
    721,  // TensorMemoryLeak
    810,  // MpsClientTerminated
    911,  // ExternalDevice
    // After these, the device's memory cannot be trusted.
    214,  // ECCUncorrectable
    220,  // NvlinkUncorrectable
    709,  // ContextIsDestroyed
    999,  // Unknown
};

}  // namespace

absl::Status Check(absl::string_view action, cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  Discard(error);
  const std::string message = absl::StrCat(
      action, ": ", cudaGetErrorString(error), " (CUDA error ", error, ")");
  if (std::ranges::contains(kFatalErrors, static_cast<int>(error)))
    return PoisonedError(message);
  return error == cudaErrorMemoryAllocation
             ? absl::ResourceExhaustedError(message)
             : absl::InternalError(message);
}

absl::Status Synchronize(cudaStream_t stream) {
  const absl::Status status =
      Check("waiting for the device", cudaStreamSynchronize(stream));
  return status.ok() ? status : PoisonedError(status.message());
}

void Discard(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

}  // namespace gatherd::cuda
