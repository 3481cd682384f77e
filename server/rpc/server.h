#ifndef GATHERD_SERVER_RPC_SERVER_H_
#define GATHERD_SERVER_RPC_SERVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/engine/engine.h"
#include "server/rpc/options.h"
#include "server/shared_memory/arenas.h"

namespace gatherd {

// Serves gRPC until it is destroyed, which cancels the calls in flight.
class Server {
 public:
  // Checks the options and reads the tokens and certificates, but does not
  // listen yet. `engine` and `arenas` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Create(
      const ServerOptions& options, Engine& engine, Arenas& arenas);

  virtual ~Server() = default;

  // Returns where it listens, with the ports that it got in place of port 0.
  virtual absl::StatusOr<std::vector<std::string>> Listen() = 0;

  // Each keeps what it had if it fails.
  virtual absl::Status ReloadTokens() = 0;
  virtual absl::Status ReloadCertificates() = 0;

  // Refuses new requests, and waits a bounded time for those in hand.
  virtual void Drain() = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_SERVER_H_
