#include "server/access/listener.h"

#include <grp.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/socket.h"
#include "base/status.h"

namespace gatherd {
namespace {

ino_t InodeOf(const std::string& path) {
  struct stat file{};
  return lstat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

// A killed server leaves its socket's file behind. Only a refusal shows that
// nothing listens there: a server that is busy or another user's fails in other
// ways.
void RemoveIfAbandoned(const std::string& path) {
  std::error_code missing;
  if (is_socket(std::filesystem::symlink_status(path, missing)) &&
      !ConnectUnix(path).valid() && errno == ECONNREFUSED)
    unlink(path.c_str());
}

absl::Status ShareWith(const std::string& group, const std::string& path) {
  gid_t id = 0;
  if (const ::group* entry = getgrnam(group.c_str())) {
    id = entry->gr_gid;
  } else if (!absl::SimpleAtoi(group, &id)) {
    return absl::NotFoundError("--socket-group: there is no group " +
                               Quote(group));
  }
  if (chown(path.c_str(), static_cast<uid_t>(-1), id) == 0 &&
      chmod(path.c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(errno, "cannot give it to group " + Quote(group));
}

// If it fails, the socket is not valid and errno says why.
UniqueFd ListenTcp(IpAddress& ip) {
  UniqueFd listener(
      socket(ip.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int fd = listener.get();
  if (fd < 0) return listener;
  const auto set = [fd](int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);  // For a quick restart.
  if (ip.is_ipv6()) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // Connections inherit these two.
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kPeerTimeout.count());
  socklen_t size = sizeof(ip);
  if (bind(fd, &ip.any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
      getsockname(fd, &ip.any, &size) != 0)
    return {};
  return listener;
}

bool IsWildcard(const IpAddress& ip) {
  return ip.is_ipv6() ? IN6_IS_ADDR_UNSPECIFIED(&ip.v6.sin6_addr)
                      : ip.v4.sin_addr.s_addr == INADDR_ANY;
}

// As for any gRPC server, "0.0.0.0" and "[::]" both mean every address that the
// machine has, of either family.
UniqueFd ListenEverywhere(IpAddress& ip) {
  const in_port_t port = ip.port();
  for (const int family : {AF_INET6, AF_INET}) {
    ip = {};
    ip.any.sa_family = family;
    ip.port() = port;
    UniqueFd listener = ListenTcp(ip);
    if (listener.valid() || errno != EAFNOSUPPORT) return listener;
  }
  return {};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const Endpoint& endpoint, const std::string& socket_group) {
  std::unique_ptr<Listener> listener(new Listener(endpoint));
  const absl::Status status = endpoint.is_unix()
                                  ? listener->OpenUnix(socket_group)
                                  : listener->OpenTcp();
  if (status.ok()) return listener;
  return WithContext("cannot listen on " + Quote(endpoint.address), status);
}

Listener::~Listener() {
  // Somebody may have removed ours, and started another server in its place.
  if (inode_ != 0 && InodeOf(endpoint_.path) == inode_)
    unlink(endpoint_.path.c_str());
}

std::string Listener::address() const {
  return is_unix() ? endpoint_.address
                   : absl::StrCat(endpoint_.host, ":", endpoint_.port);
}

absl::Status Listener::OpenUnix(const std::string& group) {
  const std::string& path = endpoint_.path;
  RemoveIfAbandoned(path);
  GATHERD_ASSIGN_OR_RETURN(sockets_.emplace_back(), ListenUnix(path));
  inode_ = InodeOf(path);
  return group.empty() ? absl::OkStatus() : ShareWith(group, path);
}

absl::Status Listener::OpenTcp() {
  absl::Status status;
  for (IpAddress ip : endpoint_.ips) {
    ip.port() = htons(endpoint_.port);
    UniqueFd listener = IsWildcard(ip) ? ListenEverywhere(ip) : ListenTcp(ip);
    if (listener.valid()) {
      endpoint_.port = ntohs(ip.port());
      sockets_.push_back(std::move(listener));
      continue;
    }
    // "localhost" names ::1 too, on machines that have no IPv6.
    const bool absent = errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL;
    status = absl::ErrnoToStatus(errno, "cannot make a TCP socket");
    if (!absent) return status;
  }
  return sockets_.empty() ? status : absl::OkStatus();
}

}  // namespace gatherd
