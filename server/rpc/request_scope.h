#ifndef GATHERD_SERVER_RPC_REQUEST_SCOPE_H_
#define GATHERD_SERVER_RPC_REQUEST_SCOPE_H_

#include <atomic>
#include <chrono>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "server/access/local_address.h"
#include "server/access/tokens.h"
#include "server/engine/engine.h"
#include "server/rpc/call.h"
#include "server/rpc/lease_holders.h"
#include "server/rpc/metrics.h"
#include "server/rpc/options.h"
#include "server/shared_memory/arenas.h"

namespace gatherd {

class GrpcPeers;

// What all handlers share. It outlives every call.
struct Frontend {
  Engine& engine;
  Arenas& arenas;
  const ServerOptions options;
  Tokens tokens{options.write_tokens,
                options.read_tokens,
                {.file = options.shards.token_file, .token = ""}};
  std::unique_ptr<Metrics> metrics = nullptr;  // Null unless they are served.
  GrpcPeers* peers = nullptr;                  // Null unless this is a shard.
  LocalAddress local_address = {};
  std::atomic<bool> draining = false;
  LeaseHolders leases{engine, options.lease_grace};
  Calls calls{options.stall_timeout};
};

// One request, from its arrival to its answer: the unit that is authorised,
// counted and logged, and that a drain waits for.
class RequestScope {
 public:
  // `op` is a literal.
  RequestScope(Frontend& frontend, Call& call, absl::string_view op);
  RequestScope(const RequestScope&) = delete;
  RequestScope& operator=(const RequestScope&) = delete;
  ~RequestScope();

  // Checks the token, the number of streams and that the server is not
  // draining. Tokens can change, so a stream does this for each request.
  absl::Status Authorize();

  // After Authorize: whether the request may store or drop tensors.
  absl::Status CheckMayWrite() const;

  // Counts and logs the request. An error comes back with its id in the log.
  absl::Status Finish(absl::Status status) const;

  Frontend& frontend;
  Call& call;
  Requester requester{call.stop, call.client, call.deadline};
  RequestRecord record;

 private:
  const std::chrono::steady_clock::time_point start_ =
      std::chrono::steady_clock::now();
  Access access_ = Access::kRead;
};

// Or a caller that is not let in could keep a stream by sending nothing.
absl::Status AuthorizeStream(Frontend& frontend, Call& call);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_REQUEST_SCOPE_H_
