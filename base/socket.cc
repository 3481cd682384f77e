#include "base/socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gatherd {
namespace {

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

UniqueFd ConnectUnix(absl::string_view path) {
  sockaddr_un target{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t size = offsetof(sockaddr_un, sun_path) +
                      path.copy(target.sun_path, sizeof(target.sun_path));
  UniqueFd connection(
      socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(connection.get(), reinterpret_cast<sockaddr*>(&target), size) !=
      0)
    return {};
  fcntl(connection.get(), F_SETFL, 0);
  return connection;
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

std::optional<SocketMessage> ReceiveMessage(int socket) {
  uint32_t size = 0;
  Envelope envelope(&size, sizeof(size));
  if (TEMP_FAILURE_RETRY(
          recvmsg(socket, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC)) !=
      sizeof(size)) {
    return std::nullopt;
  }
  SocketMessage message{std::string(size, '\0'), {}};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    message.attached = UniqueFd(fd);
  }
  for (size_t received = 0; received < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        recv(socket, message.bytes.data() + received, size - received, 0));
    if (count <= 0) return std::nullopt;
    received += count;
  }
  return message;
}

}  // namespace gatherd
