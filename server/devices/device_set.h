#ifndef GATHERD_SERVER_DEVICES_DEVICE_SET_H_
#define GATHERD_SERVER_DEVICES_DEVICE_SET_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/devices/device.h"
#include "server/devices/worker_process.h"

namespace gatherd {

// A server's devices. Thread-safe once they have all been added.
class DeviceSet {
 public:
  // Starts with the CPU.
  explicit DeviceSet(MemoryPool pool);

  // Asks each worker program for its devices, and starts a worker for each.
  // `options` applies to all, but for its program and ordinal.
  absl::Status Discover(const std::vector<std::string>& programs,
                        WorkerOptions options);

  Device& cpu() const { return *devices_.front(); }
  const std::vector<std::unique_ptr<Device>>& all() const { return devices_; }

  // Returns `unnamed` if `name` is empty, and NOT_FOUND if it is unknown.
  absl::StatusOr<Device*> Find(absl::string_view name, Device* unnamed) const;

  // Calls `watcher` now, and whenever a device's health may have changed, one
  // call at a time. It replaces the one before; null ends the watch.
  void Watch(std::function<void()> watcher);

 private:
  void NotifyWatcher();

  const MemoryPool pool_;
  std::map<std::string, std::string> why_absent_;  // By kind of device.
  std::mutex mutex_;                               // Guards `watcher_`.
  std::function<void()> watcher_;
  std::vector<std::unique_ptr<Device>>
      devices_;  // Last, since their threads notify.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_SET_H_
