#ifndef GATHERD_SERVER_RPC_RUN_MANY_H_
#define GATHERD_SERVER_RPC_RUN_MANY_H_

#include "absl/status/status.h"
#include "base/task.h"
#include "server/rpc/message_stream.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// The handler of RunMany, which serves requests side by side.
Task<absl::Status> RunMany(Frontend& frontend, Call& call,
                           MessageStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_MANY_H_
