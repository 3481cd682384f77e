#ifndef GATHERD_CLIENT_CPP_INTERNAL_TIMER_ENGINE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_TIMER_ENGINE_H_

#include "grpcpp/version_info.h"

// Later releases do their I/O in an EventEngine, which survives a fork only if
// gRPC was built for that.
#define GATHERD_GRPC_CAN_FORK \
  (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR == 51)

namespace gatherd::internal {

// Replaces gRPC 1.51's EventEngine, which it uses only to time reconnects. The
// stock one's threads cannot be stopped for a fork, and a child crashes on
// waking them. It also displaces the hook that closes the parent's sockets in
// the child. Defined if GATHERD_GRPC_CAN_FORK.
void InstallTimerEngine();

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_TIMER_ENGINE_H_
