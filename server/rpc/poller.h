#ifndef GATHERD_SERVER_RPC_POLLER_H_
#define GATHERD_SERVER_RPC_POLLER_H_

#include "server/rpc/request_scope.h"

namespace gatherd {

// Completes the Operations of a queue on this thread, until it shuts down.
void ServeQueue(Queue& queue, Frontend& frontend);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_POLLER_H_
