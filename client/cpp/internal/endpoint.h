#ifndef GATHERD_CLIENT_CPP_INTERNAL_ENDPOINT_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ENDPOINT_H_

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace grpc {
class Channel;
class ChannelCredentials;
struct SslCredentialsOptions;
}  // namespace grpc

namespace gatherd::internal {

// How soon a balanced channel gives a replica up, and takes it back.
struct ReplicaTimes {
  std::chrono::milliseconds between_pings{10'000};
  std::chrono::milliseconds for_answer{10'000};  // To a ping, or to connect.
  // By default a restarted replica could wait two minutes for its share.
  std::chrono::milliseconds between_dials{1000};
};

// Where a server is, and how the two ends prove who they are. Immutable.
class Endpoint {
 public:
  // Checks the address and the token, and reads the TLS files.
  static absl::StatusOr<Endpoint> Create(std::string address,
                                         const ClientOptions& options);

  // All but the token, for a relay to make its own from.
  std::vector<std::string> Save() const;
  static absl::StatusOr<Endpoint> Restore(std::span<const std::string> saved);

  // A channel with a socket of its own, which it dials on first use.
  std::shared_ptr<grpc::Channel> OpenChannel() const;

  // A channel that gives each call to the next replica that is connected. Those
  // with the same `socket_pool` share their sockets.
  std::shared_ptr<grpc::Channel> OpenBalancedChannel(
      const std::string& socket_pool, const ReplicaTimes& times) const;

  // The error for a call that has `ended` so, or that `could_not_connect`. If
  // it broke off, this adds what gRPC's account leaves out.
  absl::Status WhyEnded(absl::Status ended, bool could_not_connect) const;

  // Turns such an error into a better one if TLS is to blame. Finding out takes
  // connections of its own, so hold no lock.
  absl::Status Diagnose(absl::Status status) const;

  const std::string& address() const { return address_; }

  // The value of that header; empty if there is no token.
  const std::string& authorization() const { return authorization_; }

 private:
  struct Diagnosis;

  Endpoint() = default;

  void MakeCredentials();
  absl::Status NoAnswer(absl::string_view account,
                        bool could_not_connect) const;

  std::string address_;
  std::string authorization_;
  std::shared_ptr<const grpc::SslCredentialsOptions> tls_files_;  // Or no TLS.
  std::shared_ptr<Diagnosis> diagnosis_;                          // Likewise.
  std::string server_name_;
  // Null in a forked child.
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ENDPOINT_H_
