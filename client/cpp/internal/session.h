#ifndef GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
#define GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/exchanges.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/private_server.h"
#include "client/cpp/internal/replicas.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/internal/workers.h"
#include "client/cpp/options.h"

namespace gatherd::internal {

// What a call does to the server, which decides whether it may be repeated.
enum class Effect : char {
  kNone,      // Retried while the server is unavailable.
  kChanges,   // Sent once, on a connection that was just seen to work.
  kOptional,  // Sent once: a failure does no harm, or is itself an answer.
};

enum class Servers : char { kOne, kReplicas };

// What the copies of a Client share: its connections, its lease and its retry
// policy. In a forked child it starts afresh. Thread-safe.
class Session {
 public:
  Session(Endpoint endpoint, Servers servers, ClientOptions options,
          std::unique_ptr<PrivateServer> server = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { Close(); }

  // Starts the clock for one of the user's calls.
  Patience Begin(const CallLimits& limits) const {
    return {options_, limits, closed_};
  }

  absl::StatusOr<Answer> Run(Request& request, Effect effect,
                             Patience& patience);

  // Runs a request that stores unnamed tensors, after filling in the lease.
  absl::StatusOr<Answer> RunUnderLease(Request& request, Patience& patience);

  absl::Status Call(const std::string& method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response, Effect effect,
                    Patience& patience);

  // Tries briefly, and unseen by the user, to drop an unnamed tensor. If that
  // fails, the end of the lease frees it.
  void Release(const std::string& id);

  // Whether a name means the same at `address` as here.
  bool Reaches(const std::string& address);

  // For asynchronous calls.
  std::shared_ptr<Workers> workers();

  const std::string& address() const { return endpoint_.address(); }
  const ClientOptions& options() const { return options_; }
  bool uses_replicas() const { return servers_ == Servers::kReplicas; }
  bool uses_shared_memory() const { return transport_.uses_shared_memory(); }

  void Close();

 private:
  using Attempt = absl::FunctionRef<absl::Status(Connection&)>;

  // Whether a call with this effect may start.
  absl::Status Admit(Effect effect, Patience& patience);

  // Makes `attempt` on a connection from the pool, as often as `effect` allows.
  absl::Status Perform(Effect effect, Patience& patience, Attempt attempt);

  // Repeats `attempt` while the server is unavailable, until the call's timeout
  // or for kDefaultRetryPeriod.
  absl::Status Retry(Connection::Ptr& connection, Patience& patience,
                     Attempt attempt);

  // Returns the id of the lease, opening one if there is none but `ended`.
  absl::StatusOr<std::string> Lease(const std::string& ended,
                                    Patience& patience);

  // Null if there is only one server.
  std::shared_ptr<grpc::Channel> SharedChannel(bool after_failure);

  Connection::Ptr TakeConnection();
  void ReturnConnection(Connection::Ptr connection);

  // In a forked child, lets go of what is the parent's. Comes before any other
  // use of the members that `mutex_` guards.
  void LeaveParent();

  const Endpoint endpoint_;
  const Servers servers_;
  const ClientOptions options_;
  Transport transport_;
  std::atomic<bool> closed_ = false;
  std::atomic<int64_t> fork_depth_ = ForkDepth();

  Mutex mutex_;
  std::unique_ptr<PrivateServer> server_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Replicas> replicas_
      ABSL_GUARDED_BY(mutex_);  // Made on first use, as is the next.
  std::shared_ptr<Workers> workers_ ABSL_GUARDED_BY(mutex_);
  std::vector<Connection::Ptr> idle_ ABSL_GUARDED_BY(mutex_);
  Connection::Ptr lease_connection_ ABSL_GUARDED_BY(mutex_);
  std::string lease_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> aliases_
      ABSL_GUARDED_BY(mutex_);  // Other addresses of the same server.
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
