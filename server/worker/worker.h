#ifndef GATHERD_SERVER_WORKER_WORKER_H_
#define GATHERD_SERVER_WORKER_WORKER_H_

#include "kernels/backend/backend.h"

namespace gatherd::worker {

// The whole of a worker program, for any vendor. protocol.h has its arguments.
int Main(int argc, char** argv, const Vendor& vendor);

}  // namespace gatherd::worker

#endif  // GATHERD_SERVER_WORKER_WORKER_H_
