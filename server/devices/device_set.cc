#include "server/devices/device_set.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"
#include "server/devices/cpu_device.h"

namespace gatherd {

DeviceSet::DeviceSet(MemoryPool pool) { Add(MakeCpuDevice(std::move(pool))); }

absl::StatusOr<Device*> DeviceSet::Find(absl::string_view name,
                                        Device* unnamed) const {
  if (name.empty()) return unnamed;
  for (const auto& device : devices_) {
    if (device->name() == name) return device.get();
  }
  const auto append_name = [](std::string* out, const auto& device) {
    *out += device->name();
  };
  return absl::NotFoundError(
      absl::StrCat("there is no device ", Quote(name), "; this server has ",
                   absl::StrJoin(devices_, ", ", append_name)));
}

}  // namespace gatherd
