#include "base/socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace gatherd {
namespace {

constexpr int kNeverWait = SOCK_CLOEXEC | SOCK_NONBLOCK;

// `attach` is bind or connect.
UniqueFd OpenUnix(absl::string_view path,
                  int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t size = offsetof(sockaddr_un, sun_path) +
                      path.copy(address.sun_path, sizeof(address.sun_path));
  const int fd = socket(AF_UNIX, SOCK_STREAM | kNeverWait, 0);
  UniqueFd owner(fd);
  if (fd < 0 || attach(fd, reinterpret_cast<sockaddr*>(&address), size) != 0)
    return {};
  return owner;
}

// A header for sendmsg or recvmsg, with room for one descriptor.
struct Envelope {
  Envelope(void* data, size_t size) : part{data, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket pair");
  }
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

std::string UnixPathOf(absl::string_view address) {
  const bool is_unix = absl::ConsumePrefix(&address, "unix://") ||
                       absl::ConsumePrefix(&address, "unix:");
  return is_unix ? std::string(address) : "";
}

absl::Status CheckUnixPath(absl::string_view path) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (path.size() <= kMaxBytes && !absl::StrContains(path, '\0'))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the path ", Quote(path), " has ", path.size(),
                   " bytes, but a socket's may have only ", kMaxBytes,
                   ", and no zero byte"));
}

absl::StatusOr<UniqueFd> ListenUnix(absl::string_view path) {
  UniqueFd listener = OpenUnix(path, bind);
  if (listener.valid() && listen(listener.get(), SOMAXCONN) == 0)
    return listener;
  return absl::ErrnoToStatus(errno, "cannot make a Unix socket");
}

UniqueFd ConnectUnix(absl::string_view path) { return OpenUnix(path, connect); }

UniqueFd Accept(int listener) {
  return UniqueFd(accept4(listener, nullptr, nullptr, kNeverWait));
}

ucred PeerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool SendMessage(int socket, absl::string_view bytes, int attached) {
  const auto size = static_cast<uint32_t>(bytes.size());
  std::string framed(reinterpret_cast<const char*>(&size), sizeof(size));
  framed.append(bytes.data(), bytes.size());
  for (size_t sent = 0; sent < framed.size(); attached = -1) {
    Envelope envelope(framed.data() + sent, framed.size() - sent);
    if (attached >= 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights->cmsg_len = CMSG_LEN(sizeof(int));
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &attached, sizeof(int));
    } else {
      envelope.header.msg_controllen = 0;
    }
    const ssize_t count =
        TEMP_FAILURE_RETRY(sendmsg(socket, &envelope.header, MSG_NOSIGNAL));
    if (count < 0) return false;
    sent += count;
  }
  return true;
}

std::optional<SocketMessage> ReceiveMessage(int socket, size_t max_bytes) {
  uint32_t size = 0;
  Envelope envelope(&size, sizeof(size));
  // The padded length would let a peer slip in a second descriptor.
  envelope.header.msg_controllen = CMSG_LEN(sizeof(int));
  const ssize_t got = TEMP_FAILURE_RETRY(
      recvmsg(socket, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC));
  if (got <= 0) return std::nullopt;
  SocketMessage message;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    message.attached = UniqueFd(fd);
  }
  if (got != sizeof(size) || size > max_bytes) return std::nullopt;
  message.bytes.resize(size);
  for (size_t received = 0; received < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        recv(socket, message.bytes.data() + received, size - received, 0));
    if (count <= 0) return std::nullopt;
    received += count;
  }
  return message;
}

}  // namespace gatherd
