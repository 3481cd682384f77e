// The handlers that feed a Job from gRPC.

#ifndef GATHERD_SERVER_RPC_RUN_H_
#define GATHERD_SERVER_RPC_RUN_H_

#include <vector>

#include "absl/status/status.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/rpc/service.h"

namespace gatherd {

struct WholeAnswer {
  std::vector<Tensor> results;
  v1::Outcome outcome;
};

// Runs an authorised request whose inputs and results fit in a message each.
Task<absl::StatusOr<WholeAnswer>> RunWhole(RequestScope& scope,
                                           const v1::RunRequest& request);

Task<Answer> RunUnary(RequestScope& scope, const v1::RunRequest& request);

// Serves requests until the client stops. Returns the status to finish with.
Task<absl::Status> RunStream(Frontend& frontend, Call& call, RawStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_H_
