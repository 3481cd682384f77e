// Carries out the server's commands on one device.

#ifndef GATHERD_SERVER_WORKER_LANES_H_
#define GATHERD_SERVER_WORKER_LANES_H_

#include <cstdint>

#include "kernels/backend/backend.h"

namespace gatherd::worker {

// Serves each lane on a thread, and returns once the server has closed them.
void ServeLanes(const Vendor& vendor, int ordinal, int64_t memory_limit);

}  // namespace gatherd::worker

#endif  // GATHERD_SERVER_WORKER_LANES_H_
