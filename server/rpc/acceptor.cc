#include "server/rpc/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/descriptor_limit.h"
#include "base/socket.h"
#include "base/status.h"
#include "server/access/credentials.h"
#include "server/access/peer.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

auto AddEntrance(grpc::ServerBuilder& builder, const Tls* tls,
                 CallFilter filter = nullptr) {
  using Type = grpc::ServerBuilder::experimental_type::ExternalConnectionType;
  return builder.experimental().AddExternalConnectionAcceptor(
      Type::FROM_FD, NewCredentials(tls, std::move(filter)));
}

absl::Status AllowOnlyOpenCalls(absl::string_view path) {
  if (absl::StartsWith(path, "/grpc.health.v1.Health/") ||
      absl::StartsWith(path, "/grpc.reflection.") ||
      path == "/inference.GRPCInferenceService/ServerLive" ||
      path == "/inference.GRPCInferenceService/ServerReady")
    return absl::OkStatus();
  Log(LogLevel::kInfo, "refused another user's call",
      {{"method", std::string(path)}});
  return absl::PermissionDeniedError(absl::StrCat(
      "without a token, the server serves only its own user (uid ", geteuid(),
      ") and root; start it with --token-file, or with --insecure to serve "
      "every user of this machine"));
}

// The peer's kernel answers these probes, even while its process is suspended.
// The listener's TCP_USER_TIMEOUT ends a connection on which none does.
void KeepAlive(int connection, std::chrono::milliseconds idle_time) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(connection, level, option, &value, sizeof(value));
  };
  constexpr int64_t kLongestIdle = 32767;  // The kernel's limit.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(IPPROTO_TCP, TCP_KEEPIDLE,
      std::clamp<int64_t>(idle_time / std::chrono::seconds(1), 1,
                          kLongestIdle));
}

}  // namespace

Acceptor::Acceptor(grpc::ServerBuilder& builder, const Tls* tls,
                   bool owner_only, std::chrono::milliseconds idle_time)
    : owner_only_(owner_only),
      idle_time_(idle_time),
      unix_(AddEntrance(builder, nullptr)),
      tcp_(AddEntrance(builder, tls)),
      other_users_(AddEntrance(builder, tls, AllowOnlyOpenCalls)) {}

absl::Status Acceptor::Start(std::vector<std::unique_ptr<Listener>> listeners,
                             LocalServer& local) {
  GATHERD_ASSIGN_OR_RETURN(stop_event_, EventFd::Create());
  listeners_ = std::move(listeners);
  thread_ = std::jthread(
      [this, &local](const std::stop_token& stop) { Run(stop, local); });
  return absl::OkStatus();
}

void Acceptor::Stop() {
  thread_ = {};
  listeners_.clear();
}

void Acceptor::Run(const std::stop_token& stop, LocalServer& local) {
  const std::stop_callback wake(stop, [this] { stop_event_.Set(); });
  std::vector<pollfd> watched = {{local.listener(), POLLIN, 0}};
  for (const auto& listener : listeners_) {
    for (const UniqueFd& socket : listener->sockets())
      watched.push_back({socket.get(), POLLIN, 0});
  }
  watched.push_back({stop_event_.fd(), POLLIN, 0});
  while (!stop.stop_requested()) {
    poll(watched.data(), watched.size(), -1);
    if (watched.front().revents != 0) {
      if (UniqueFd connection = AcceptOne(local.listener()); connection.valid())
        local.Take(std::move(connection));
    }
    for (auto next = watched.begin() + 1; const auto& listener : listeners_) {
      for (const UniqueFd& socket : listener->sockets()) {
        if ((next++)->revents != 0) AcceptForGrpc(*listener, socket.get());
      }
    }
  }
}

UniqueFd Acceptor::AcceptOne(int socket) {
  UniqueFd connection = Accept(socket);
  if (!connection.valid()) {
    if (errno == EAGAIN || errno == ECONNABORTED) return {};
    Warn("cannot accept connections for now",
         std::string(absl::ErrnoToStatus(errno, "accept").message()));
    // The connection stays queued, and no event says when there is room for it.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return {};
  }
  if (IsReservedDescriptor(connection.get())) {
    Warn("refusing connections",
         absl::StrCat("the server is out of descriptors; its limit is ",
                      DescriptorLimit(), " (ulimit -Hn)"));
    return {};
  }
  return connection;
}

void Acceptor::AcceptForGrpc(const Listener& listener, int socket) {
  UniqueFd connection = AcceptOne(socket);
  if (!connection.valid()) return;
  if (!listener.is_unix()) KeepAlive(connection.get(), idle_time_);
  Entrance* entrance = listener.is_unix() ? unix_.get() : tcp_.get();
  if (owner_only_ && !listener.is_unix() && !IsOwner(connection.get()))
    entrance = other_users_.get();
  Entrance::NewConnectionParameters parameters;
  parameters.listener_fd = socket;
  parameters.fd = connection.Release();
  entrance->HandleNewConnection(&parameters);
}

bool Acceptor::IsOwner(int connection) {
  const absl::StatusOr<uid_t> user = UserOfPeer(connection);
  if (user.ok()) return *user == geteuid() || *user == 0;
  // Probes of the port hang up at once, which is not worth a line.
  if (!absl::IsNotFound(user.status())) {
    Warn("cannot tell which user has connected",
         std::string(user.status().message()));
  }
  return false;
}

void Acceptor::Warn(const char* message, const std::string& cause) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_warning_) return;
  next_warning_ = now + std::chrono::seconds(1);
  Log(LogLevel::kWarn, message, {{"error", cause}});
}

}  // namespace gatherd
