#ifndef GATHERD_SERVER_ENGINE_ENGINE_H_
#define GATHERD_SERVER_ENGINE_ENGINE_H_

#include <cstdint>
#include <functional>

#include "kernels/plan/parallel.h"
#include "kernels/tensor/buffer.h"
#include "server/async/thread_pool.h"
#include "server/devices/device_set.h"
#include "server/engine/admission.h"
#include "server/engine/committer.h"
#include "server/engine/limits.h"
#include "server/shards/peers.h"
#include "server/store/store.h"

namespace gatherd {

// All that outlives a request. Each part is thread-safe.
struct Engine {
  const Limits limits;
  const MemoryPool pool;  // The budget, which front ends draw on too.

  // The bytes in use that the pool would get back from their caches.
  const std::function<int64_t()> reclaimable_bytes = [] { return 0; };

  const ThreadLimit kernel_threads{static_cast<int>(limits.threads)};
  ThreadPool threads{static_cast<int>(limits.threads)};
  Admission admission{pool, reclaimable_bytes, threads};
  DeviceSet devices{pool, threads};
  Store store{limits.tensors};  // Its tensors refer to the devices.
  Committer committer{store, pool, threads};
  Peers* peers = nullptr;  // The front end supplies them, if this is a shard.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ENGINE_H_
