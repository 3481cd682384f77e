// The seam between the engine and the hardware.

#ifndef GATHERD_SERVER_DEVICES_DEVICE_H_
#define GATHERD_SERVER_DEVICES_DEVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// Tells work that nobody waits for it any more. Thread-safe.
class Cancellation {
 public:
  void Cancel() { cancelled_ = true; }

  absl::Status Check() const {
    return cancelled_ ? absl::CancelledError("the request was cancelled")
                      : absl::OkStatus();
  }

 private:
  std::atomic<bool> cancelled_ = false;
};

// Keeps a buffer's bytes on a device. The last copy to go frees them there.
using Residency = std::shared_ptr<const void>;

// The numbers are those of gatherd.v1.DeviceHealth.
enum class DeviceHealth : uint8_t { kReady = 1, kStarting, kUnavailable };

// The fields are those of gatherd.v1.Device.
struct DeviceState {
  DeviceHealth health = DeviceHealth::kReady;
  std::string last_fault = {};
  int64_t restarts = 0;
  int64_t memory_used = 0;
  int64_t memory_limit = 0;
  int64_t bytes_uploaded = 0;
  int64_t bytes_downloaded = 0;
  int64_t bytes_allocated = 0;
};

// Thread-safe. Buffers always keep their host copy, which identifies them.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu", "cuda:0" and so on.
  virtual const std::string& name() const = 0;

  // Whether it computes in this process, so that small work never waits. Other
  // devices copy a buffer once more unless it was allocated as
  // Sharing::kShared.
  virtual bool is_local() const = 0;

  virtual DeviceState state() const = 0;

  // Makes `buffer`, which must not change any more, readable by Run.
  virtual absl::StatusOr<Residency> Upload(
      const Buffer& buffer, const Cancellation& cancellation) = 0;

  // Writes `range` of the plan's output to host memory. The caller holds a
  // Residency for `source` and for each of TablesOf(plan).
  virtual absl::Status Run(const Plan& plan, const Buffer& source, Range range,
                           std::byte* destination,
                           const Cancellation& cancellation) = 0;

  // Runs a plan whose output is not empty into all of `result`, which comes
  // from Allocate(sharing()), and leaves it on the device as well.
  virtual absl::StatusOr<Residency> Compute(
      const Plan& plan, const Buffer& source, const Buffer& result,
      const Cancellation& cancellation) = 0;

  // Names the kernel that Run would choose, for people. Needs what Run needs.
  virtual absl::StatusOr<std::string> NameKernel(
      const Plan& plan, const Buffer& source,
      const Cancellation& cancellation) = 0;

  Sharing sharing() const {
    return is_local() ? Sharing::kPrivate : Sharing::kShared;
  }
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_H_
