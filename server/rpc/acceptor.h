#ifndef GATHERD_SERVER_RPC_ACCEPTOR_H_
#define GATHERD_SERVER_RPC_ACCEPTOR_H_

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "base/event_fd.h"
#include "grpcpp/server_builder.h"
#include "server/access/listener.h"
#include "server/access/tls.h"
#include "server/rpc/local_server.h"

namespace gatherd {

// Accepts connections on a thread of its own, and hands them to gRPC. gRPC's
// own loop can neither keep descriptors back nor tell who connects, and in
// release 1.51 it stops for good when descriptors run out.
class Acceptor {
 public:
  // TCP connections use `tls` unless that is null. If `owner_only`, those of
  // users other than the server's and root get only the calls that need no
  // token. This object must outlive the server that `builder` builds.
  Acceptor(grpc::ServerBuilder& builder, const Tls* tls, bool owner_only,
           std::chrono::milliseconds idle_time);

  // Once that server has started. It accepts for `local` too.
  absl::Status Start(std::vector<std::unique_ptr<Listener>> listeners,
                     LocalServer& local);

  // Closes the listeners. This must come before the server's shutdown.
  void Stop();

 private:
  // A way into gRPC, which has one set of credentials.
  using Entrance = grpc::experimental::ExternalConnectionAcceptor;

  void Run(const std::stop_token& stop, LocalServer& local);
  UniqueFd AcceptOne(int socket);  // Not valid if there is none to serve.
  void AcceptForGrpc(const Listener& listener, int socket);
  bool IsOwner(int connection);

  // At most once a second, since a crowd of clients would each cause a line.
  void Warn(const char* message, const std::string& cause);

  const bool owner_only_;
  const std::chrono::milliseconds idle_time_;  // Before a peer is probed.
  const std::unique_ptr<Entrance> unix_;
  const std::unique_ptr<Entrance> tcp_;
  const std::unique_ptr<Entrance> other_users_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  EventFd stop_event_;
  std::chrono::steady_clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_ACCEPTOR_H_
