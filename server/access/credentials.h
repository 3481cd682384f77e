#ifndef GATHERD_SERVER_ACCESS_CREDENTIALS_H_
#define GATHERD_SERVER_ACCESS_CREDENTIALS_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "grpcpp/security/server_credentials.h"
#include "server/access/tls.h"

namespace gatherd {

// Decides from its path, such as "/package.Service/Method", whether a call may
// begin. It must not block.
using CallFilter = std::function<absl::Status(absl::string_view path)>;

// For one of gRPC's acceptors. Each new connection gets the current certificate
// of `tls`, or is plaintext if that is null. `tls` and the credentials must
// outlive the server.
std::shared_ptr<grpc::ServerCredentials> NewCredentials(
    const Tls* tls, CallFilter filter = nullptr);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_CREDENTIALS_H_
