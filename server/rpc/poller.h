#ifndef GATHERD_SERVER_RPC_POLLER_H_
#define GATHERD_SERVER_RPC_POLLER_H_

#include "server/rpc/grpc_call.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// From Linux 6.12 on, a thread that asks for short time slices preempts others
// when it wakes, so a small call does not wait for a tick behind a large one.
void AskForShortSlices();

// Completes the Operations of a queue on this thread, until it shuts down.
void ServeQueue(Queue& queue, Frontend& frontend);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_POLLER_H_
