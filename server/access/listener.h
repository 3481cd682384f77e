#ifndef GATHERD_SERVER_ACCESS_LISTENER_H_
#define GATHERD_SERVER_ACCESS_LISTENER_H_

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/access/endpoint.h"

namespace gatherd {

// How long a peer may leave bytes or a ping unanswered before it counts as
// gone.
inline constexpr std::chrono::milliseconds kPeerTimeout{20'000};

// The listening sockets of one endpoint. They never wait.
class Listener {
 public:
  // Takes over a Unix socket's file only if nothing listens there. Unless
  // `socket_group` is empty, the members of that group, a name or a number, may
  // open the file too.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(
      const Endpoint& endpoint, const std::string& socket_group);

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();  // Removes the file.

  bool is_unix() const { return endpoint_.is_unix(); }
  const std::vector<UniqueFd>& sockets() const { return sockets_; }

  // With the port that it got in place of port 0.
  std::string address() const;

 private:
  explicit Listener(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  absl::Status OpenUnix(const std::string& group);
  absl::Status OpenTcp();

  Endpoint endpoint_;
  std::vector<UniqueFd> sockets_;
  ino_t inode_ = 0;  // Of the file that this made.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_LISTENER_H_
