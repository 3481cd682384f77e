// The client's side of TLS: its files, and why a handshake has failed.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_TLS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_TLS_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace gatherd::internal {

// Reads and checks the files.
absl::StatusOr<grpc::SslCredentialsOptions> ReadTlsFiles(const TlsOptions& tls);

// Fails if the client's own certificate is out of date.
absl::Status CheckOwnDates(const grpc::SslCredentialsOptions& files);

// After a failed handshake with `target`: fails if the server's certificate or
// the trusted ones are out of date. To see the server's, this begins another
// handshake, which it never completes and gives a second at most.
absl::Status CheckServerDates(const grpc::SslCredentialsOptions& files,
                              const std::string& target,
                              const grpc::ChannelArguments& arguments);

// Whether an UNAVAILABLE comes from a TLS handshake, which will fail again.
bool IsTlsFailure(const absl::Status& status);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_TLS_H_
