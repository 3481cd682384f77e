#ifndef GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_
#define GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/process.h"

namespace gatherd::internal {

// A server process that ends with this object or with this process. It listens
// on a Unix socket that only this user can open.
class PrivateServer {
 public:
  // Returns once the server listens.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(
      const std::string& program);

  PrivateServer(Process process, std::string address)
      : process_(std::move(process)), address_(std::move(address)) {}
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  const Process process_;
  const std::string address_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_PRIVATE_SERVER_H_
