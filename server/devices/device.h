// The seam between the engine and the hardware.

#ifndef GATHERD_SERVER_DEVICES_DEVICE_H_
#define GATHERD_SERVER_DEVICES_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/task.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"
#include "server/async/requester.h"
#include "server/async/thread_pool.h"
#include "server/devices/storage.h"

namespace gatherd {

struct Pass;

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
  std::string uuid = {};
  int64_t commands = 0;  // To its workers; only the metrics show this.
};

// Part of a client's memory on a device.
struct DeviceSlot {
  Device* device = nullptr;
  Snapshot block;
  int64_t offset = 0;  // A multiple of 64.
  int64_t size = 0;
};

// Where a result goes. A slot is on the device that computes it.
using Destination = std::variant<Buffer, DeviceSlot>;

inline int64_t SizeOf(const Destination& destination) {
  const auto* slot = std::get_if<DeviceSlot>(&destination);
  return slot != nullptr ? slot->size : std::get<Buffer>(destination).size();
}

// A range of a pass's output, and the destination that it fills.
struct PassPart {
  const Pass* pass = nullptr;
  Range range;
  Destination destination;
};

// Thread-safe. A task holds no thread while it waits for the device, and a stop
// ends it at once unless the device is working on it.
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

  // For Storage, unless the device is local.
  virtual std::shared_ptr<DeviceCopy> NewCopy(
      std::shared_ptr<Storage> storage) = 0;

  // For Pass.
  virtual Cost CostOf(const Plan& plan) const = 0;

  // Brings the bytes to the device now, which the methods below do as needed.
  // Fails with OUT_OF_RANGE if they break their recipe's index limit.
  virtual Task<absl::Status> Upload(const Snapshot& snapshot,
                                    const Requester& requester) = 0;

  // Computes the parts, in any order or side by side.
  virtual Task<absl::Status> Run(std::span<const PassPart> parts,
                                 const Requester& requester) = 0;

  // Runs a pass whose output is not empty into all of `result`, which is new
  // and from Allocate(sharing()), and leaves it on the device as well.
  virtual Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                                     const Requester& requester) = 0;

  // Names the kernel that Run would choose, for people.
  virtual Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const Requester& requester) = 0;

  Sharing sharing() const {
    return is_local() ? Sharing::kPrivate : Sharing::kShared;
  }
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_H_
