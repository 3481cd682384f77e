#ifndef GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
#define GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/exchanges.h"
#include "client/cpp/internal/private_server.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/options.h"

namespace gatherd::internal {

// What a call does to the server, which decides whether it may be repeated.
enum class Effect : char {
  kNone,     // Retried while the server is unavailable.
  kChanges,  // Sent once, on a connection that was just seen to work.
  kProbe,    // Sent once, since a failure is an answer too.
  kCleanUp,  // Sent once, and soon given up.
};

// What the copies of a Client share: its connections, its lease and its retry
// policy. Thread-safe.
class Session {
 public:
  Session(Endpoint endpoint, ClientOptions options,
          std::unique_ptr<PrivateServer> server = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { Close(); }

  absl::StatusOr<Answer> Run(Request& request, Effect effect);

  // Runs a request that stores unnamed tensors, after filling in the lease.
  absl::StatusOr<Answer> RunUnderLease(Request& request);

  absl::Status Call(const std::string& method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response, Effect effect);

  const std::string& address() const { return endpoint_.address(); }

  bool uses_shared_memory() const { return transport_.uses_shared_memory(); }

  void Close();

 private:
  using Attempt = absl::FunctionRef<absl::Status(Connection&, Patience&)>;

  // Makes `attempt` on a connection from the pool, as often as `effect` allows.
  absl::Status Perform(Effect effect, Attempt attempt);

  // Repeats `attempt` while the server is unavailable, for a bounded time.
  absl::Status Retry(Connection::Ptr& connection, Patience& patience,
                     Attempt attempt);

  // Returns the id of the lease, opening one if there is none but `ended`.
  absl::StatusOr<std::string> Lease(const std::string& ended);

  Connection::Ptr TakeConnection();
  void ReturnConnection(Connection::Ptr connection);

  const Endpoint endpoint_;
  const ClientOptions options_;
  Transport transport_;
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;  // Guards all below.
  std::unique_ptr<PrivateServer> server_;
  std::vector<Connection::Ptr> idle_;
  Connection::Ptr lease_connection_;
  std::string lease_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_SESSION_H_
