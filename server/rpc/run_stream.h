#ifndef GATHERD_SERVER_RPC_RUN_STREAM_H_
#define GATHERD_SERVER_RPC_RUN_STREAM_H_

#include "absl/status/status.h"
#include "server/rpc/service.h"

namespace gatherd {

// The handler of RunStream, which serves one request after the other.
Task<absl::Status> RunStream(Frontend& frontend, Call& call, RawStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_STREAM_H_
