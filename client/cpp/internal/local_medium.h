#ifndef GATHERD_CLIENT_CPP_INTERNAL_LOCAL_MEDIUM_H_
#define GATHERD_CLIENT_CPP_INTERNAL_LOCAL_MEDIUM_H_

#include <memory>

#include "base/unique_fd.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/medium.h"
#include "gatherd/v1/gatherd.pb.h"

namespace gatherd::internal {

// Who serves the local channel: the server itself, or a relay. Thread-safe.
class Dialer {
 public:
  virtual ~Dialer() = default;

  // Gives the socket for one call, and fills in the key.
  virtual absl::StatusOr<UniqueFd> Dial(v1::LocalHello& hello) = 0;

  // The error for a call that never got there.
  virtual absl::Status Unheard() const = 0;
};

// Both must last until its calls are cancelled.
std::unique_ptr<Medium> NewLocalMedium(const Endpoint& endpoint,
                                       Dialer& dialer);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_LOCAL_MEDIUM_H_
