#ifndef GATHERD_SERVER_DEVICES_DEVICE_SET_H_
#define GATHERD_SERVER_DEVICES_DEVICE_SET_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/devices/device.h"

namespace gatherd {

// A server's devices. They are all added before the first request.
class DeviceSet {
 public:
  // Starts with the CPU.
  explicit DeviceSet(MemoryPool pool);

  void Add(std::unique_ptr<Device> device) {
    devices_.push_back(std::move(device));
  }

  Device& cpu() const { return *devices_.front(); }
  const std::vector<std::unique_ptr<Device>>& all() const { return devices_; }

  // Returns `unnamed` if `name` is empty, and NOT_FOUND if it is unknown.
  absl::StatusOr<Device*> Find(absl::string_view name, Device* unnamed) const;

 private:
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_SET_H_
