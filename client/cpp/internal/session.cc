#include "client/cpp/internal/session.h"

#include <unistd.h>

#include <algorithm>
#include <thread>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "grpc/grpc.h"

namespace gatherd::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kRetryPeriod{2000};
constexpr milliseconds kLongestPause{100};
constexpr milliseconds kCleanUpTimeout{1000};

// No server restarts this fast, so a connection heard from since needs no ping.
constexpr milliseconds kFresh{2};

// gRPC's threads and sockets do not survive a fork.
bool ForkedSinceFirstUse() {
  static const pid_t kFirstUser = [] {
    // Never undone: gRPC's final clean-up can wait 10 s for a closing
    // connection.
    grpc_init();
    return getpid();
  }();
  return getpid() != kFirstUser;
}

absl::Status CheckNotForked() {
  if (!ForkedSinceFirstUse()) return absl::OkStatus();
  return ClosedError(
      "gatherd cannot work in a process that was forked after its parent had "
      "used it; "
      "start processes with \"spawn\"");
}

}  // namespace

Session::Session(Endpoint endpoint, ClientOptions options,
                 std::unique_ptr<PrivateServer> server)
    : endpoint_(std::move(endpoint)),
      options_(std::move(options)),
      transport_(endpoint_, options_.shared_memory),
      server_(std::move(server)) {}

absl::StatusOr<Answer> Session::Run(Request& request, Effect effect) {
  Answer answer;
  GATHERD_RETURN_IF_ERROR(
      Perform(effect, [&](Connection& connection, Patience& patience) {
        GATHERD_ASSIGN_OR_RETURN(answer,
                                 transport_.Run(request, connection, patience));
        return absl::OkStatus();
      }));
  return answer;
}

absl::StatusOr<Answer> Session::RunUnderLease(Request& request) {
  GATHERD_RETURN_IF_ERROR(CheckNotForked());
  std::string& lease = *request.first->mutable_request()->mutable_lease();
  GATHERD_ASSIGN_OR_RETURN(lease, Lease(/*ended=*/""));
  absl::StatusOr<Answer> answer = Run(request, Effect::kChanges);
  // The lease ended, as a restart makes it do. Nothing was stored.
  if (!absl::IsFailedPrecondition(answer.status())) return answer;
  GATHERD_ASSIGN_OR_RETURN(lease, Lease(/*ended=*/lease));
  return Run(request, Effect::kChanges);
}

absl::Status Session::Call(const std::string& method,
                           const google::protobuf::MessageLite& request,
                           google::protobuf::MessageLite& response,
                           Effect effect) {
  return Perform(effect, [&](Connection& connection, Patience& patience) {
    SingleExchange exchange(request, response);
    return connection.Call(method, exchange, patience);
  });
}

absl::Status Session::Perform(Effect effect, Attempt attempt) {
  GATHERD_RETURN_IF_ERROR(CheckNotForked());
  const ClientOptions clean_up{.timeout = kCleanUpTimeout};
  Patience patience(effect == Effect::kCleanUp ? clean_up : options_, closed_);
  GATHERD_RETURN_IF_ERROR(patience.Check());

  Connection::Ptr connection = TakeConnection();
  absl::Status status;
  if (effect == Effect::kChanges &&
      Clock::now() - connection->last_heard() > kFresh) {
    status = Retry(connection, patience, [this](Connection& c, Patience& p) {
      Request ping;
      return transport_.Run(ping, c, p).status();
    });
  }
  if (status.ok()) {
    status = effect == Effect::kNone ? Retry(connection, patience, attempt)
                                     : attempt(*connection, patience);
  }
  ReturnConnection(std::move(connection));
  return status;
}

absl::Status Session::Retry(Connection::Ptr& connection, Patience& patience,
                            Attempt attempt) {
  absl::Status status = attempt(*connection, patience);
  const Clock::time_point give_up = Clock::now() + kRetryPeriod;
  for (milliseconds pause{0}; absl::IsUnavailable(status) &&
                              !IsTlsFailure(status) &&
                              Clock::now() < give_up;) {
    std::this_thread::sleep_until(std::min(
        std::chrono::system_clock::now() + pause, patience.NextCheck()));
    pause = std::min(2 * pause + milliseconds(1), kLongestPause);
    GATHERD_RETURN_IF_ERROR(patience.Check());
    // A new channel dials at once, where the old one would back off.
    if (!connection->reusable()) connection = Connection::Create(endpoint_);
    status = attempt(*connection, patience);
  }
  return status;
}

absl::StatusOr<std::string> Session::Lease(const std::string& ended) {
  if (const std::lock_guard lock(mutex_); lease_ != ended) return lease_;

  Patience patience(options_, closed_);
  Connection::Ptr connection = Connection::Create(endpoint_);
  v1::OpenLeaseResponse response;
  GATHERD_RETURN_IF_ERROR(
      Retry(connection, patience, [&](Connection& c, Patience& p) {
        SingleExchange exchange(v1::OpenLeaseRequest(), response);
        return c.Call("OpenLease", exchange, p);
      }));
  const std::lock_guard lock(mutex_);
  // Another thread may have been quicker.
  if (lease_ == ended && !closed_) {
    lease_ = response.lease();
    lease_connection_.swap(connection);
  }
  return lease_;
}

Connection::Ptr Session::TakeConnection() {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    Connection::Ptr connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }
  return Connection::Create(endpoint_);
}

void Session::ReturnConnection(Connection::Ptr connection) {
  const std::lock_guard lock(mutex_);
  if (connection->reusable() && !closed_)
    idle_.push_back(std::move(connection));
}

void Session::Close() {
  if (ForkedSinceFirstUse()) {
    // These are the parent's: destroying them would end its calls and its
    // server.
    transport_.Abandon();
    std::ignore = server_.release();
    std::ignore = lease_connection_.release();
    for (Connection::Ptr& connection : idle_)
      std::ignore = connection.release();
    return;
  }
  closed_ = true;
  std::unique_lock lock(mutex_);
  const auto closing = std::tuple(
      std::move(server_), std::move(lease_connection_), std::move(idle_));
  lock.unlock();
  transport_.Close();
}

}  // namespace gatherd::internal
