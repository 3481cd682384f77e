#ifndef GATHERD_SERVER_ENGINE_ENGINE_H_
#define GATHERD_SERVER_ENGINE_ENGINE_H_

#include <atomic>
#include <chrono>

#include "kernels/tensor/buffer.h"
#include "server/devices/device_set.h"
#include "server/engine/admission.h"
#include "server/engine/limits.h"
#include "server/store/arenas.h"
#include "server/store/store.h"

namespace gatherd {

// All that outlives a request. Each part is thread-safe.
struct Engine {
  const Limits limits;
  const bool replica = false;  // If so, only --load changes the store.
  std::atomic<bool> draining = false;

  const MemoryPool pool{limits.memory,
                        [this] { arenas.Trim(std::chrono::seconds(0)); }};
  Admission admission{pool};
  Arenas arenas{pool, limits.shared_memory};
  DeviceSet devices{pool};
  Store store{limits.tensors};  // Last, since its tensors refer to the devices.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ENGINE_H_
