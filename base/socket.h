// Messages over Unix stream sockets, each of which may carry a descriptor.

#ifndef GATHERD_BASE_SOCKET_H_
#define GATHERD_BASE_SOCKET_H_

#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/unique_fd.h"

namespace gatherd {

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair();

// Never waits. A path that starts with a zero byte is in the abstract
// namespace. The result is not valid if nothing listens there.
UniqueFd ConnectUnix(absl::string_view path);

// Returns false if the peer has gone.
bool SendMessage(int socket, absl::string_view bytes, int attached = -1);

struct SocketMessage {
  std::string bytes;
  UniqueFd attached;
};

// Blocks, and returns nothing if the peer has gone. It trusts the peer's sizes.
std::optional<SocketMessage> ReceiveMessage(int socket);

}  // namespace gatherd

#endif  // GATHERD_BASE_SOCKET_H_
