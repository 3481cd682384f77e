#ifndef GATHERD_SERVER_RPC_RUN_MANY_H_
#define GATHERD_SERVER_RPC_RUN_MANY_H_

#include "absl/status/status.h"
#include "server/rpc/service.h"

namespace gatherd {

// The handler of RunMany, which serves requests side by side.
Task<absl::Status> RunMany(Frontend& frontend, Call& call, RawStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_MANY_H_
