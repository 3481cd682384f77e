#ifndef GATHERD_SERVER_DEVICES_PASS_H_
#define GATHERD_SERVER_DEVICES_PASS_H_

#include <cstddef>
#include <stop_token>
#include <vector>

#include "kernels/plan/plan.h"
#include "server/async/thread_pool.h"
#include "server/devices/device.h"
#include "server/devices/storage.h"

namespace gatherd {

// One run of a kernel: a plan, with all that it reads pinned for one device.
struct Pass {
  // How long running all of it keeps the calling thread busy.
  Cost cost() const { return device->CostOf(plan); }

  Device* device = nullptr;
  Plan plan;
  Snapshot source;
  // In the order of TablesOf(plan). A local device needs none, since it reads
  // the plan's own buffers.
  std::vector<Snapshot> tables = {};
};

// Writes `range` of the output, on this thread and from the host's bytes, which
// must not be absent. A write to the source waits for one piece of it.
absl::Status RunOnHost(const Pass& pass, Range range, std::byte* destination,
                       const std::stop_token& stop = {});

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_PASS_H_
