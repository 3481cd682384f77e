#ifndef GATHERD_SERVER_RPC_SERVER_H_
#define GATHERD_SERVER_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"

namespace gatherd {

// Serves gatherd.v1.TensorService, health and reflection until it is destroyed,
// which cancels the calls in flight.
class Server {
 public:
  // `address` is "host:port" or "unix:path". `engine` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const std::string& address, Engine& engine);

  virtual ~Server() = default;

  // Where it listens, with the port that it got if it asked for port 0.
  virtual const std::string& address() const = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_SERVER_H_
