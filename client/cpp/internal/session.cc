#include "client/cpp/internal/session.h"

#include <algorithm>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cpp/internal/address.h"

namespace gatherd::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLongestPause{100};
constexpr milliseconds kTimeToBeRefused{20};
constexpr milliseconds kReleaseTimeout{1000};

// No server restarts this fast, so a connection heard from since needs no ping.
constexpr milliseconds kFresh{2};

// Whether the same call may succeed in a moment.
bool MayPass(const absl::Status& status) {
  const Reason reason = ReasonOf(status);
  return reason == Reason::kNoAnswer || reason == Reason::kShuttingDown ||
         reason == Reason::kDeviceUnavailable;
}

}  // namespace

Session::Session(Endpoint endpoint, Servers servers, ClientOptions options,
                 std::unique_ptr<PrivateServer> server)
    : endpoint_(std::move(endpoint)),
      servers_(servers),
      options_(std::move(options)),
      transport_(endpoint_, options_.shared_memory && !uses_replicas()),
      server_(std::move(server)) {}

absl::StatusOr<Answer> Session::Run(Request& request, Effect effect,
                                    Patience& patience) {
  Answer answer;
  GATHERD_RETURN_IF_ERROR(
      Perform(effect, patience, [&](Connection& connection) {
        GATHERD_ASSIGN_OR_RETURN(answer,
                                 transport_.Run(request, connection, patience));
        return absl::OkStatus();
      }));
  return answer;
}

absl::StatusOr<Answer> Session::RunUnderLease(Request& request,
                                              Patience& patience) {
  std::string& lease = *request.first->mutable_request()->mutable_lease();
  GATHERD_ASSIGN_OR_RETURN(lease, Lease(/*ended=*/"", patience));
  absl::StatusOr<Answer> answer = Run(request, Effect::kChanges, patience);
  // The lease ended, as a restart makes it do. Nothing was stored.
  if (ReasonOf(answer.status()) != Reason::kLeaseEnded) return answer;
  GATHERD_ASSIGN_OR_RETURN(lease, Lease(/*ended=*/lease, patience));
  return Run(request, Effect::kChanges, patience);
}

absl::Status Session::Call(const std::string& method,
                           const google::protobuf::MessageLite& request,
                           google::protobuf::MessageLite& response,
                           Effect effect, Patience& patience) {
  return Perform(effect, patience, [&](Connection& connection) {
    SingleExchange exchange(request, response);
    return connection.Call(method, exchange, patience);
  });
}

void Session::Release(const std::string& id) {
  v1::DropTensorRequest request;
  request.mutable_ref()->set_id(id);
  v1::DropTensorResponse response;
  const ClientOptions no_callbacks{.timeout = kReleaseTimeout};
  Patience patience(no_callbacks, {}, closed_);
  Call("DropTensor", request, response, Effect::kOptional, patience)
      .IgnoreError();
}

bool Session::Reaches(const std::string& address) {
  if (address == endpoint_.address()) return true;
  const NoFork no_fork;
  if (const MutexLock lock(mutex_); aliases_.contains(address)) return true;
  if (!ShareAServer(address, endpoint_.address())) return false;
  const MutexLock lock(mutex_);
  aliases_.insert(address);
  return true;
}

std::shared_ptr<Workers> Session::workers() {
  const NoFork no_fork;
  LeaveParent();
  const MutexLock lock(mutex_);
  if (workers_ == nullptr) workers_ = std::make_shared<Workers>();
  return workers_;
}

absl::Status Session::Admit(Effect effect, Patience& patience) {
  GATHERD_RETURN_IF_ERROR(CheckGrpcUsable());
  LeaveParent();
  if (effect == Effect::kChanges && uses_replicas()) {
    return WithReason(
        Reason::kReplica,
        absl::FailedPreconditionError(absl::StrCat(
            "this client spreads its calls over the replicas at ", address(),
            ", so a put or a drop would reach only one of them; start each "
            "with "
            "--load and send it SIGHUP to reload, or connect to the IP address "
            "of "
            "one server that is not a --replica")));
  }
  return patience.Check();
}

absl::Status Session::Perform(Effect effect, Patience& patience,
                              Attempt attempt) {
  const NoFork no_fork;
  GATHERD_RETURN_IF_ERROR(Admit(effect, patience));

  Connection::Ptr connection = TakeConnection();
  absl::Status status;
  if (effect == Effect::kChanges &&
      Clock::now() - connection->last_heard() > kFresh) {
    status = Retry(connection, patience, [&](Connection& doubted) {
      Request ping;
      return transport_.Run(ping, doubted, patience).status();
    });
  }
  if (status.ok()) {
    status = effect == Effect::kNone ? Retry(connection, patience, attempt)
                                     : attempt(*connection);
  }
  ReturnConnection(std::move(connection));
  return status;
}

absl::Status Session::Retry(Connection::Ptr& connection, Patience& patience,
                            Attempt attempt) {
  absl::Status status = attempt(*connection);
  const Clock::time_point give_up =
      patience.deadline().value_or(Clock::now() + kDefaultRetryPeriod);
  for (milliseconds pause{0}; MayPass(status);) {
    // An attempt that the deadline cut short would no longer say what is wrong.
    if (Clock::now() + pause + std::min(pause, kTimeToBeRefused) >= give_up) {
      std::this_thread::sleep_until(give_up);
      break;
    }
    std::this_thread::sleep_until(std::min(
        std::chrono::system_clock::now() + pause, patience.NextCheck()));
    pause = std::min(2 * pause + milliseconds(1), kLongestPause);
    GATHERD_RETURN_IF_ERROR(patience.Check());
    // A new channel dials at once, where the old one would back off.
    if (!connection->reusable() || uses_replicas()) {
      connection =
          Connection::Create(endpoint_, SharedChannel(/*after_failure=*/true));
    }
    status = attempt(*connection);
  }
  return status;
}

absl::StatusOr<std::string> Session::Lease(const std::string& ended,
                                           Patience& patience) {
  const NoFork no_fork;
  GATHERD_RETURN_IF_ERROR(Admit(Effect::kChanges, patience));
  if (const MutexLock lock(mutex_); lease_ != ended) return lease_;

  Connection::Ptr connection = Connection::Create(endpoint_);
  v1::OpenLeaseResponse response;
  GATHERD_RETURN_IF_ERROR(Retry(connection, patience, [&](Connection& holder) {
    SingleExchange exchange(v1::OpenLeaseRequest(), response);
    return holder.Call("OpenLease", exchange, patience);
  }));
  const MutexLock lock(mutex_);
  // Another thread may have been quicker.
  if (lease_ == ended && !closed_) {
    lease_ = response.lease();
    lease_connection_.swap(connection);
  }
  return lease_;
}

std::shared_ptr<grpc::Channel> Session::SharedChannel(bool after_failure) {
  if (!uses_replicas()) return nullptr;
  std::shared_ptr<Replicas> replicas;
  {
    const MutexLock lock(mutex_);
    if (replicas_ == nullptr) replicas_ = std::make_shared<Replicas>(endpoint_);
    // A call that races with Close must leave no socket behind.
    replicas = closed_ ? std::move(replicas_) : replicas_;
  }
  return replicas->Channel(after_failure);
}

Connection::Ptr Session::TakeConnection() {
  std::shared_ptr<grpc::Channel> shared =
      SharedChannel(/*after_failure=*/false);
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    Connection::Ptr connection = std::move(idle_.back());
    idle_.pop_back();
    if (shared == nullptr || shared == connection->channel()) return connection;
    idle_.clear();  // The channel has been renewed.
  }
  return Connection::Create(endpoint_, std::move(shared));
}

void Session::ReturnConnection(Connection::Ptr connection) {
  const MutexLock lock(mutex_);
  if (connection->reusable() && !closed_)
    idle_.push_back(std::move(connection));
}

void Session::LeaveParent() {
  if (fork_depth_ == ForkDepth()) return;
  const MutexLock lock(mutex_);
  if (fork_depth_ == ForkDepth()) return;
  std::ignore = server_.release();  // Destroying it would stop the server.
  // These know not to harm the parent.
  transport_.Restart();
  replicas_.reset();
  workers_.reset();
  idle_.clear();
  lease_connection_.reset();
  lease_.clear();
  fork_depth_ = ForkDepth();
}

void Session::Close() {
  closed_ = true;
  std::unique_ptr<PrivateServer> server;  // Stops last, and holds up no fork.
  const NoFork no_fork;
  LeaveParent();
  mutex_.Lock();
  server = std::move(server_);
  const auto closing = std::tuple(
      std::move(replicas_), std::move(lease_connection_), std::move(idle_));
  mutex_.Unlock();
  transport_.Close();
}

}  // namespace gatherd::internal
