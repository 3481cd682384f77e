#ifndef GATHERD_SERVER_ACCESS_ENDPOINT_H_
#define GATHERD_SERVER_ACCESS_ENDPOINT_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gatherd {

// An address to listen on.
struct Endpoint {
  // Accepts "host:port" and "unix:path".
  static absl::StatusOr<Endpoint> Parse(const std::string& address);

  bool is_unix() const { return !path.empty(); }

  // Lets the members of `group`, a name or a number, open the Unix socket.
  absl::Status ShareWith(const std::string& group) const;

  std::string address;
  std::string path = {};  // Of a Unix socket.
  std::string host = {};  // Otherwise.
  bool local = true;      // Whether only this machine can reach it.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_ENDPOINT_H_
