#include "client/cpp/internal/endpoint.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/tls.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace gatherd::internal {
namespace {

// A status's payload: gRPC's account of a failure to connect over TLS.
constexpr const char* kUndiagnosed = "gatherd/undiagnosed";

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

grpc::ChannelArguments CommonArguments(const std::string& authority) {
  grpc::ChannelArguments arguments;
  // Otherwise http_proxy diverts even calls to this host.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Only Session knows which calls are safe to repeat.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // No filter has work to do, and each costs time for every message.
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetMaxReceiveMessageSize(-1);  // A list of tensors has no bound.
  if (!authority.empty())
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, authority);
  return arguments;
}

// A machine that vanishes closes no socket. This notices within both times.
void KeepAlive(std::chrono::milliseconds period,
               std::chrono::milliseconds timeout,
               grpc::ChannelArguments& arguments) {
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, period.count());
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, timeout.count());
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

// Whether the peer accepted a socket and closed it before any call began, as a
// TLS server does on hearing plaintext. Only the wording of a hint rests on
// this.
bool HungUpAtOnce(absl::string_view account) {
  return absl::StrContains(account, "Socket closed") ||
         absl::StrContains(account, "reset by peer");
}

// Whether a call was cut off, rather than refused. The server gives each of its
// refusals an id. gRPC uses the first three codes for a connection that fails,
// and the server the last for a client that stalls. A relay has given a reason.
bool BrokeOff(const absl::Status& status) {
  return RequestIdOf(status).empty() && ReasonOf(status) == Reason::kNone &&
         (absl::IsUnavailable(status) || absl::IsCancelled(status) ||
          absl::IsUnknown(status) || absl::IsDeadlineExceeded(status));
}

}  // namespace

// The last one, which serves all the calls that failed together.
struct Endpoint::Diagnosis {
  Mutex mutex;
  std::optional<std::string> fault ABSL_GUARDED_BY(mutex);
  std::chrono::steady_clock::time_point valid_until ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<Endpoint> Endpoint::Create(std::string address,
                                          const ClientOptions& options) {
  StartGrpc();
  const NoFork no_fork;
  GATHERD_RETURN_IF_ERROR(CheckAddress(address));
  Endpoint endpoint;
  endpoint.address_ = std::move(address);
  GATHERD_ASSIGN_OR_RETURN(endpoint.authorization_,
                           AuthorizationFor(options.token));
  if (options.tls && !IsUnixSocket(endpoint.address_)) {
    GATHERD_ASSIGN_OR_RETURN(const auto files, ReadTlsFiles(*options.tls));
    endpoint.tls_files_ = std::make_shared<grpc::SslCredentialsOptions>(files);
    endpoint.server_name_ = options.tls->server_name;
  }
  if (MayUseGrpc()) endpoint.MakeCredentials();
  return endpoint;
}

std::vector<std::string> Endpoint::Save() const {
  if (tls_files_ == nullptr) return {address_};
  return {address_, server_name_, tls_files_->pem_root_certs,
          tls_files_->pem_private_key, tls_files_->pem_cert_chain};
}

absl::StatusOr<Endpoint> Endpoint::Restore(std::span<const std::string> saved) {
  if (saved.size() != 1 && saved.size() != 5)
    return absl::InvalidArgumentError("that is not a saved endpoint");
  StartGrpc();
  Endpoint endpoint;
  endpoint.address_ = saved[0];
  if (saved.size() > 1) {
    endpoint.server_name_ = saved[1];
    endpoint.tls_files_ = std::make_shared<grpc::SslCredentialsOptions>(
        saved[2], saved[3], saved[4]);
  }
  endpoint.MakeCredentials();
  return endpoint;
}

void Endpoint::MakeCredentials() {
  if (tls_files_ != nullptr) diagnosis_ = std::make_shared<Diagnosis>();
  credentials_ = SparedByChildren(tls_files_ == nullptr
                                      ? grpc::InsecureChannelCredentials()
                                      : grpc::SslCredentials(*tls_files_));
}

std::shared_ptr<grpc::Channel> Endpoint::OpenChannel() const {
  grpc::ChannelArguments arguments = CommonArguments(server_name_);
  // Otherwise channels to one address share a socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Soon enough to resume a lease, and late enough to bear with a busy server.
  constexpr std::chrono::seconds kPatience{20};
  if (!IsUnixSocket(address_)) KeepAlive(kPatience, kPatience, arguments);
  const std::string path = UnixPathOf(address_);
  if (!absl::StrContains(path, ','))
    return grpc::CreateCustomChannel(GrpcTargetOf(address_), credentials_,
                                     arguments);
  // gRPC splits a path at its commas, even at escaped ones, so this socket
  // needs another name for as long as the channel lasts.
  const auto file =
      std::make_shared<UniqueFd>(open(path.c_str(), O_PATH | O_CLOEXEC));
  const std::shared_ptr<grpc::Channel> channel = grpc::CreateCustomChannel(
      absl::StrCat("unix:/proc/self/fd/", file->get()), credentials_,
      arguments);
  return {channel.get(), [file, channel](grpc::Channel* /*unused*/) {}};
}

std::shared_ptr<grpc::Channel> Endpoint::OpenBalancedChannel(
    const std::string& socket_pool, const ReplicaTimes& times) const {
  grpc::ChannelArguments arguments = CommonArguments(
      server_name_.empty() ? AuthorityOf(address_) : server_name_);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Channels share sockets only if all their arguments are equal.
  arguments.SetString("gatherd.socket_pool", socket_pool);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS,
                   times.between_dials.count());
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, times.for_answer.count());
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  KeepAlive(times.between_pings, times.for_answer, arguments);
  return SparedByChildren(grpc::CreateCustomChannel(
      GrpcTargetOfReplicas(address_), credentials_, arguments));
}

absl::Status Endpoint::WhyEnded(absl::Status ended,
                                bool could_not_connect) const {
  ended.Update(absl::UnavailableError("the server ended the call"));
  return BrokeOff(ended) ? NoAnswer(ended.message(), could_not_connect) : ended;
}

absl::Status Endpoint::NoAnswer(absl::string_view account,
                                bool could_not_connect) const {
  std::string context =
      absl::StrCat("no answer from ", address_, tls_files_ ? " over TLS" : "");
  if (could_not_connect && HungUpAtOnce(account)) {
    context += tls_files_ || IsUnixSocket(address_)
                   ? ", which may "
                   : ", which may serve TLS while this client uses none, or ";
    context += "be out of descriptors";
  }
  absl::Status status =
      WithReason(Reason::kNoAnswer,
                 absl::UnavailableError(absl::StrCat(context, ": ", account)));
  if (could_not_connect && tls_files_)
    status.SetPayload(kUndiagnosed, absl::Cord(account));
  return status;
}

absl::Status Endpoint::Diagnose(absl::Status status) const {
  const auto account = status.GetPayload(kUndiagnosed);
  if (!account) return status;
  status.ErasePayload(kUndiagnosed);
  const MutexLock lock(diagnosis_->mutex);
  if (std::chrono::steady_clock::now() >= diagnosis_->valid_until) {
    diagnosis_->fault = FindTlsFault(*tls_files_, AuthorityOf(address_),
                                     CommonArguments(server_name_));
    diagnosis_->valid_until =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  }
  const std::optional<std::string>& fault = diagnosis_->fault;
  if (!fault) return status;
  return WithReason(Reason::kTlsHandshake,
                    absl::UnavailableError(absl::StrCat(
                        "the TLS handshake with ", address_, " failed; ",
                        *fault, ": ", std::string(*account))));
}

}  // namespace gatherd::internal
