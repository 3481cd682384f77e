#ifndef GATHERD_SERVER_ACCESS_PEER_H_
#define GATHERD_SERVER_ACCESS_PEER_H_

#include <sys/types.h>

#include "absl/status/statusor.h"

namespace gatherd {

// Asks the kernel which user owns the other end of a TCP connection. Fails if
// it cannot be sure, and with NOT_FOUND if that end has closed or is on another
// machine.
absl::StatusOr<uid_t> UserOfPeer(int socket);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_PEER_H_
