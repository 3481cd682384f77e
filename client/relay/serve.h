#ifndef GATHERD_CLIENT_RELAY_SERVE_H_
#define GATHERD_CLIENT_RELAY_SERVE_H_

#include "absl/status/status.h"

namespace gatherd {

// Is the relay that client/cpp/internal/relay.h describes. Ends the process
// once its owner has gone, and returns only if it cannot start.
absl::Status ServeAsRelay();

}  // namespace gatherd

#endif  // GATHERD_CLIENT_RELAY_SERVE_H_
