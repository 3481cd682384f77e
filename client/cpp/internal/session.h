#ifndef GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
#define GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/lease.h"
#include "client/cpp/internal/private_server.h"
#include "client/cpp/internal/routes.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/internal/writers.h"
#include "client/cpp/options.h"

namespace gatherd::internal {

// What a call does to the server, which decides whether it may be repeated.
enum class Effect : char {
  kNone,  // Retried while the server is unavailable.
  // Sent on a connection that was just seen to work, and after a lost answer
  // again only if it has writes, whose id makes that safe.
  kChanges,
  kOptional,  // Sent once: a failure does no harm, or is itself an answer.
};

enum class Servers : char { kOne, kReplicas };

// What the copies of a Client share: its connections, its lease and its retry
// policy. In a forked child it starts afresh. Thread-safe. Its tasks start
// under a NoFork.
class Session {
 public:
  Session(Endpoint endpoint, Servers servers, ClientOptions options,
          std::unique_ptr<PrivateServer> server = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  Task<absl::StatusOr<Answer>> Run(Request& request, Effect effect,
                                   Patience& patience);

  // Runs a request that stores unnamed tensors, after filling in the lease.
  Task<absl::StatusOr<Answer>> RunUnderLease(Request& request,
                                             Patience& patience);

  Task<absl::Status> Ask(absl::string_view method,
                         const google::protobuf::MessageLite& request,
                         google::protobuf::MessageLite& response, Effect effect,
                         Patience& patience);

  // From then on, calls take that channel while they can.
  void UseLocalChannel(const v1::LocalChannel& channel);

  // Has an unnamed tensor of this process freed, without waiting for that.
  void Release(std::string id);

  // Whether a name means the same at `address` as here.
  bool Reaches(const std::string& address);

  // One whose thread may run the user's callbacks.
  Reactor& ReactorForCallbacks();

  const std::string& address() const { return endpoint_.address(); }
  const ClientOptions& options() const { return options_; }
  const std::atomic<bool>& closed() const { return closed_; }
  bool uses_replicas() const { return servers_ == Servers::kReplicas; }
  bool uses_shared_memory() const { return nearby_->reachable(); }

  void Close();

 private:
  // All that is of one process alone.
  struct Links {
    explicit Links(Session& session)
        : routes(session.endpoint_, session.uses_replicas(), *session.nearby_,
                 session.options_.relay_program) {}

    Routes routes;
    Lease lease{routes};
    Writers writers;
  };

  // Whether a call with this effect may start.
  absl::Status Admit(Effect effect, Patience& patience);

  // Gives the request an id, and runs it.
  Task<absl::StatusOr<Answer>> RunWrites(Request& request, Patience& patience);
  Task<absl::StatusOr<Answer>> RunOn(Route& route, Request& request,
                                     Effect effect, Patience& patience);
  Task<absl::Status> AskOn(Route& route, absl::string_view method,
                           const google::protobuf::MessageLite& request,
                           google::protobuf::MessageLite& response,
                           Effect effect, Patience& patience);

  // Asks the server where its local channel is now.
  Task<absl::Status> FindLocalChannel(Patience& patience);

  // Waits for the place, and sees to what must come before the call.
  Task<absl::Status> Prepare(Connections::Place& place, Effect effect,
                             bool small_read, Patience& patience);

  // In a forked child, lets go of what is the parent's. Comes before any other
  // use of `links_`.
  void LeaveParent();

  const Endpoint endpoint_;
  const Servers servers_;
  const ClientOptions options_;
  std::atomic<bool> closed_ = false;
  std::atomic<int64_t> fork_depth_ = ForkDepth();
  std::atomic<uint64_t> history_ = 0;  // The server's, as last heard.
  std::shared_ptr<NearbyServer> nearby_;
  std::unique_ptr<Links> links_;
  Transport transport_;

  Mutex mutex_;
  std::unique_ptr<PrivateServer> server_ ABSL_GUARDED_BY(mutex_);
  // Other addresses of the same server.
  std::set<std::string> aliases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
