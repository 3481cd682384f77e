#include "server/devices/storage.h"

#include <algorithm>

#include "server/devices/device.h"

namespace gatherd {

Snapshot Storage::Create(Buffer bytes, Device& device) {
  return std::make_shared<Storage>(std::move(bytes))->Pin(device);
}

Snapshot Storage::Create(int64_t size, Origin origin, Device& device) {
  return std::make_shared<Storage>(Buffer::Absent(size),
                                   std::make_shared<Origin>(std::move(origin)))
      ->Pin(device);
}

Snapshot Storage::Pin(Device& device) {
  if (device.is_local() || bytes_.size() == 0)
    return {shared_from_this(), nullptr};
  const MutexLock lock(mutex_);
  auto entry = std::ranges::find_if(
      copies_, [&](const auto& each) { return each.first == &device; });
  if (entry == copies_.end()) entry = copies_.insert(entry, {&device, {}});
  std::shared_ptr<DeviceCopy> copy = entry->second.lock();
  if (copy == nullptr) entry->second = copy = device.NewCopy(bytes_, origin_);
  return {shared_from_this(), std::move(copy)};
}

}  // namespace gatherd
