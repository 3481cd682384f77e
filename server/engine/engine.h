#ifndef GATHERD_SERVER_ENGINE_ENGINE_H_
#define GATHERD_SERVER_ENGINE_ENGINE_H_

#include <chrono>
#include <cstdint>

#include "kernels/tensor/buffer.h"
#include "server/devices/device_set.h"
#include "server/store/arenas.h"
#include "server/store/store.h"

namespace gatherd {

// All that outlives a request. Each part is thread-safe.
struct Engine {
  Engine(int64_t memory_limit, int64_t shared_memory_limit)
      : pool(memory_limit, [this] { arenas.Trim(std::chrono::seconds(0)); }),
        arenas(pool, shared_memory_limit),
        devices(pool) {}

  const MemoryPool pool;
  Arenas arenas;
  DeviceSet devices;
  Store store;  // Last, since its tensors refer to the devices.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ENGINE_H_
