#ifndef GATHERD_SERVER_ACCESS_IP_ADDRESS_H_
#define GATHERD_SERVER_ACCESS_IP_ADDRESS_H_

#include <netinet/in.h>
#include <sys/socket.h>

namespace gatherd {

// An IPv4 or IPv6 address and a port, as the socket calls take them.
union IpAddress {
  bool is_ipv6() const { return any.sa_family == AF_INET6; }

  // In network byte order. Both families keep it in the same place.
  in_port_t& port() { return v4.sin_port; }

  sockaddr_in6 v6 = {};  // The largest, so this zeroes them all.
  sockaddr_in v4;
  sockaddr any;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_IP_ADDRESS_H_
