#include "client/cpp/internal/endpoint.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text_file.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/fork.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace gatherd::internal {
namespace {

// gRPC refuses headers past 8 KiB in all.
constexpr size_t kMaxTokenBytes = 4096;

// gRPC aborts the process over a header that is not text.
absl::StatusOr<std::string> AuthorizationFor(absl::string_view token) {
  token = absl::StripAsciiWhitespace(token);
  if (token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the token must be one line of at most ", kMaxTokenBytes,
                     " printable ASCII characters"));
  }
  return token.empty() ? "" : absl::StrCat("Bearer ", token);
}

// `label` ends the line that begins what the file should hold.
absl::StatusOr<std::string> ReadPem(const std::string& path,
                                    absl::string_view label) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read the TLS file ", text.status().message()));
  }
  if (!absl::StrContains(*text, absl::StrCat(label, "-----"))) {
    return absl::InvalidArgumentError(
        absl::StrCat("the TLS file ", Quote(path), " holds no ",
                     absl::AsciiStrToLower(label), " in PEM format"));
  }
  return text;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->cert_file.empty() != tls->key_file.empty()) {
    return absl::InvalidArgumentError(
        "a TLS client certificate and its key must be given together");
  }
  grpc::SslCredentialsOptions pem;
  GATHERD_ASSIGN_OR_RETURN(pem.pem_root_certs,
                           ReadPem(tls->ca_file, "CERTIFICATE"));
  GATHERD_ASSIGN_OR_RETURN(pem.pem_cert_chain,
                           ReadPem(tls->cert_file, "CERTIFICATE"));
  GATHERD_ASSIGN_OR_RETURN(pem.pem_private_key,
                           ReadPem(tls->key_file, "PRIVATE KEY"));
  return grpc::SslCredentials(pem);
}

grpc::ChannelArguments CommonArguments(const std::string& authority) {
  grpc::ChannelArguments arguments;
  // Otherwise http_proxy diverts even calls to this host.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Only Session knows which calls are safe to repeat.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(-1);  // A list of tensors has no bound.
  if (!authority.empty())
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, authority);
  return arguments;
}

// A machine that vanishes closes no socket. This notices within twice `period`.
void KeepAlive(std::chrono::milliseconds period,
               grpc::ChannelArguments& arguments) {
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, period.count());
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, period.count());
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

// Whether the peer accepted a socket and closed it before any call began, as a
// TLS server does on hearing plaintext. Only failures to connect have a "last
// error", so a server that dies during a call does not count.
bool HungUpAtOnce(const absl::Status& status) {
  const auto says = [&](absl::string_view words) {
    return absl::StrContains(status.message(), words);
  };
  return says("last error") && (says("Socket closed") || says("reset by peer"));
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Create(std::string address,
                                          const ClientOptions& options) {
  StartGrpc(/*forkable=*/false);
  const NoFork no_fork;
  GATHERD_RETURN_IF_ERROR(CheckGrpcUsable());
  GATHERD_RETURN_IF_ERROR(CheckAddress(address));
  const auto tls = IsUnixSocket(address) ? std::nullopt : options.tls;
  Endpoint endpoint;
  endpoint.address_ = std::move(address);
  GATHERD_ASSIGN_OR_RETURN(endpoint.authorization_,
                           AuthorizationFor(options.token));
  endpoint.uses_tls_ = tls.has_value();
  if (tls) endpoint.server_name_ = tls->server_name;
  GATHERD_ASSIGN_OR_RETURN(auto credentials, CredentialsFor(tls));
  endpoint.credentials_ = SparedByChildren(std::move(credentials));
  return endpoint;
}

std::shared_ptr<grpc::Channel> Endpoint::OpenChannel() const {
  grpc::ChannelArguments arguments = CommonArguments(server_name_);
  // Otherwise channels to one address share a socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Slowly, because losing a connection can lose unnamed tensors.
  if (!IsUnixSocket(address_)) KeepAlive(std::chrono::seconds(60), arguments);
  return grpc::CreateCustomChannel(address_, credentials_, arguments);
}

std::shared_ptr<grpc::Channel> Endpoint::OpenBalancedChannel(
    const std::string& socket_pool) const {
  grpc::ChannelArguments arguments = CommonArguments(
      server_name_.empty() ? AuthorityOf(address_) : server_name_);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Channels share sockets only if all their arguments are equal.
  arguments.SetString("gatherd.socket_pool", socket_pool);
  // By default a restarted replica could wait two minutes for its share.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  KeepAlive(std::chrono::seconds(10), arguments);
  return SparedByChildren(grpc::CreateCustomChannel(
      GrpcTargetOfReplicas(address_), credentials_, arguments));
}

absl::Status Endpoint::NoAnswer(const absl::Status& status) const {
  if (IsTlsFailure(status)) {
    return WithContext(
        absl::StrCat("the TLS handshake with ", address_,
                     " failed; check that it serves TLS, the CA file and the "
                     "server's name"),
        status);
  }
  if (!uses_tls_ && !IsUnixSocket(address_) && HungUpAtOnce(status)) {
    return WithContext(
        absl::StrCat("no answer from ", address_,
                     ", which may serve TLS while this client uses none"),
        status);
  }
  return WithContext(
      absl::StrCat("no answer from ", address_, uses_tls_ ? " over TLS" : ""),
      status);
}

// gRPC tells these apart from other failures to connect only in words.
bool IsTlsFailure(const absl::Status& status) {
  return absl::StrContains(status.message(), " handshake failed") ||
         absl::StrContains(status.message(), "is not in peer certificate");
}

}  // namespace gatherd::internal
