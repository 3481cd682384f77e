#ifndef GATHERD_SERVER_ACCESS_ENDPOINT_H_
#define GATHERD_SERVER_ACCESS_ENDPOINT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/ip_address.h"

namespace gatherd {

// An address to listen on.
struct Endpoint {
  // Accepts "host:port" and "unix:path".
  static absl::StatusOr<Endpoint> Parse(const std::string& address);

  bool is_unix() const { return !path.empty(); }

  // Whether only this machine can reach it.
  bool is_local() const;

  std::string address;
  std::string path = {};  // Of a Unix socket.
  std::string host = {};  // Otherwise, with the next two.
  std::vector<IpAddress> ips = {};
  uint16_t port = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_ENDPOINT_H_
