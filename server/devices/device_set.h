#ifndef GATHERD_SERVER_DEVICES_DEVICE_SET_H_
#define GATHERD_SERVER_DEVICES_DEVICE_SET_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/async/broadcast.h"
#include "server/devices/device.h"
#include "server/devices/worker_options.h"

namespace gatherd {

// A server's devices. Thread-safe once they have all been added.
class DeviceSet {
 public:
  // Starts with the CPU.
  DeviceSet(MemoryPool pool, ThreadPool& threads);

  // Asks each worker program for its devices, and starts a worker for each.
  // `options` applies to all, but for its program and ordinal.
  absl::Status Discover(const std::vector<std::string>& programs,
                        WorkerOptions options);

  Device& cpu() const { return *devices_.front(); }
  const std::vector<std::unique_ptr<Device>>& all() const { return devices_; }

  // Returns `unnamed` if `name` is empty, and NOT_FOUND if it is unknown.
  absl::StatusOr<Device*> Find(absl::string_view name, Device* unnamed) const;

  // Announces each change of a device's health.
  Broadcast& health_changes() { return health_changes_; }

 private:
  const MemoryPool pool_;
  ThreadPool& threads_;
  Broadcast health_changes_{threads_};
  std::map<std::string, std::string> why_absent_;  // By kind of device.
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_SET_H_
