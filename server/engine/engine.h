#ifndef GATHERD_SERVER_ENGINE_ENGINE_H_
#define GATHERD_SERVER_ENGINE_ENGINE_H_

#include <cstdint>

#include "kernels/tensor/buffer.h"
#include "server/devices/device_set.h"
#include "server/store/store.h"

namespace gatherd {

// All that outlives a request. Each part is thread-safe.
struct Engine {
  explicit Engine(int64_t memory_limit) : pool(memory_limit), devices(pool) {}

  const MemoryPool pool;
  DeviceSet devices;
  Store store;  // Last, since its tensors refer to the devices.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ENGINE_H_
