#ifndef GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_
#define GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gatherd::internal {

// A server process that ends with this object or with this process. It listens
// on a Unix socket that only this user can open.
class PrivateServer {
 public:
  // Returns once the server listens.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(
      const std::string& program);

  PrivateServer(const PrivateServer&) = delete;
  PrivateServer& operator=(const PrivateServer&) = delete;
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  PrivateServer() = default;

  std::string address_;
  pid_t pid_ = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_
