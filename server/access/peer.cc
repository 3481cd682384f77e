#include "server/access/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>

#include "base/status.h"
#include "base/unique_fd.h"
#include "server/access/ip_address.h"

namespace gatherd {
namespace {

absl::Status NoPeer() {
  return absl::NotFoundError("the other end has closed, or is not local");
}

void CopyIp(const IpAddress& ip, void* out) {
  if (ip.is_ipv6()) {
    std::memcpy(out, &ip.v6.sin6_addr, sizeof(ip.v6.sin6_addr));
  } else {
    std::memcpy(out, &ip.v4.sin_addr, sizeof(ip.v4.sin_addr));
  }
}

// Looks up the socket that runs from `source` to `target`; see sock_diag(7).
absl::StatusOr<inet_diag_msg> FindSocket(IpAddress source, IpAddress target) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.query.sdiag_family = source.any.sa_family;
  request.query.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.query.id;
  id.idiag_sport = source.port();
  id.idiag_dport = target.port();
  CopyIp(source, id.idiag_src);
  CopyIp(target, id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    union {
      inet_diag_msg socket;
      int negated_errno;
    };
  } reply{};
  const UniqueFd kernel(
      socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  // The kernel has answered by the time that `send` returns.
  if (!kernel.valid() || send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) < 0)
    return absl::ErrnoToStatus(errno, "cannot ask the kernel");
  if (reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY) return reply.socket;
  return absl::ErrnoToStatus(-reply.negated_errno, "the kernel does not say");
}

// A user namespace shows all the users that it does not map as one.
bool MayBeUnmapped(uid_t user) {
  uid_t stand_in = 65534;
  std::ifstream("/proc/sys/kernel/overflowuid") >> stand_in;
  if (user != stand_in) return false;
  uint32_t first = 0;
  uint32_t count = 0;
  std::ifstream("/proc/self/uid_map") >> first >> first >> count;
  return count != UINT32_MAX;
}

}  // namespace

absl::StatusOr<uid_t> UserOfPeer(int socket) {
  IpAddress ours;
  IpAddress theirs;
  socklen_t size = sizeof(IpAddress);
  if (getsockname(socket, &ours.any, &size) != 0 ||
      getpeername(socket, &theirs.any, &size) != 0)
    return NoPeer();
  GATHERD_ASSIGN_OR_RETURN(const inet_diag_msg peer, FindSocket(theirs, ours));
  // A closed socket has no inode, and shows as root's. For one that is gone,
  // the kernel may describe a listener on its port instead.
  if (peer.idiag_state != TCP_ESTABLISHED || peer.idiag_inode == 0)
    return NoPeer();
  if (MayBeUnmapped(peer.idiag_uid))
    return absl::UnknownError("the user may be outside our user namespace");
  return peer.idiag_uid;
}

}  // namespace gatherd
