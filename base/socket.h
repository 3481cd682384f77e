// Messages over Unix stream sockets, each of which may carry a descriptor.

#ifndef GATHERD_BASE_SOCKET_H_
#define GATHERD_BASE_SOCKET_H_

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/unique_fd.h"

namespace gatherd {

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair();

// The path in "unix:PATH" or "unix://PATH", taken letter for letter. Empty for
// any other address.
std::string UnixPathOf(absl::string_view address);

// Fails if no socket can have this path.
absl::Status CheckUnixPath(absl::string_view path);

// These three never wait, and neither do the sockets that they make. A path
// that starts with a zero byte is in the abstract namespace.
absl::StatusOr<UniqueFd> ListenUnix(absl::string_view path);
UniqueFd ConnectUnix(absl::string_view path);  // Not valid if nothing listens.
UniqueFd Accept(int listener);  // Not valid if nobody is waiting.

// As it was when it connected or began to listen. All zeros if that is unknown.
ucred PeerOf(int socket);

// Returns false if the peer has gone.
bool SendMessage(int socket, absl::string_view bytes, int attached = -1);

struct SocketMessage {
  std::string bytes;
  UniqueFd attached;
};

// Returns nothing if the peer has gone, or announces more than `max_bytes`, or
// if the socket does not wait and has no whole message.
std::optional<SocketMessage> ReceiveMessage(int socket,
                                            size_t max_bytes = UINT32_MAX);

}  // namespace gatherd

#endif  // GATHERD_BASE_SOCKET_H_
