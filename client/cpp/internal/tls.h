// The client's side of TLS: its files, and why a handshake has failed.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_TLS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_TLS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace gatherd::internal {

// Reads and checks the files.
absl::StatusOr<grpc::SslCredentialsOptions> ReadTlsFiles(const TlsOptions& tls);

// After a failure to connect to `target`: says why, if TLS is to blame, and so
// another try would fail too. gRPC tells that only in words, so this finds out
// with connections of its own, which carry no call and get a second each.
std::optional<std::string> FindTlsFault(
    const grpc::SslCredentialsOptions& files, const std::string& target,
    const grpc::ChannelArguments& arguments);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_TLS_H_
