#include "client/cpp/internal/session.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/retry.h"

namespace gatherd::internal {
namespace {

// No server restarts this fast, so a connection heard from since needs no ping.
constexpr std::chrono::milliseconds kFresh{2};

// A server remembers a write's id for 10 minutes from its commit.
constexpr std::chrono::minutes kLongestWriteRetry{5};

// Whether a request that failed so is to be sent again.
bool Repeats(Request& request, Effect effect, const absl::Status& status) {
  if (!MayPass(status) || effect == Effect::kOptional) return false;
  if (effect == Effect::kNone || ReasonOf(status) == Reason::kGenerationLost)
    return true;
  if (!request.first_sent) return false;
  request.retried = true;
  return Clock::now() - *request.first_sent < kLongestWriteRetry;
}

// Waiting for a GPU's stream may take as long as a large upload does.
int64_t WeightOf(const Request& request) {
  return request.on_gpu.empty() && !request.to
             ? request.input_bytes
             : std::max(request.input_bytes,
                        Connections::kLargestSmallInput + 1);
}

}  // namespace

Session::Session(Endpoint endpoint, Servers servers, ClientOptions options,
                 std::unique_ptr<PrivateServer> server)
    : endpoint_(std::move(endpoint)),
      servers_(servers),
      options_(std::move(options)),
      server_(std::move(server)) {
  const NoFork no_fork;
  nearby_ = options_.shared_memory && !uses_replicas()
                ? NearbyServer::For(endpoint_)
                : std::make_shared<NearbyServer>();
  links_ = std::make_unique<Links>(*this);
}

Session::~Session() {
  Close();
  const NoFork no_fork;
  links_.reset();
}

Task<absl::StatusOr<Answer>> Session::Run(Request& request, Effect effect,
                                          Patience& patience) {
  GATHERD_CO_RETURN_IF_ERROR(Admit(effect, patience));
  if (nearby_->TakeTurnToAsk())
    (co_await FindLocalChannel(patience)).IgnoreError();
  const auto run = [&](Route& route) {
    return RunOn(route, request, effect, patience);
  };
  // NOLINTNEXTLINE(misc-const-correctness): awaiting it changes it.
  Task<absl::StatusOr<Answer>> task = request.first->request().writes().empty()
                                          ? links_->routes.Take(run)
                                          : RunWrites(request, patience);
  absl::StatusOr<Answer> answer = co_await task;
  if (answer.ok() && answer->kept_outcome != nullptr)
    NoteWritten(request, answer->outcome().written());
  co_return std::move(answer);
}

Task<absl::StatusOr<Answer>> Session::RunWrites(Request& request,
                                                Patience& patience) {
  Writers& writers = links_->writers;
  v1::WriteId& id = *request.first->mutable_request()->mutable_write_id();
  // Under a new lease it keeps its id, since the first attempt may yet commit.
  if (!request.first_sent) {
    id = writers.Take();
    id.set_history(history_);
    request.first_sent = Clock::now();
    request.retried = false;
  }
  const auto run = [&](Route& route) {
    return RunOn(route, request, Effect::kChanges, patience);
  };
  absl::StatusOr<Answer> answer;
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (attempt > 0 || id.history() == 0) {
      const v1::DescribeServerRequest question;
      v1::DescribeServerResponse server;
      GATHERD_CO_RETURN_IF_ERROR(co_await Ask("DescribeServer", question,
                                              server, Effect::kNone, patience));
      if (server.history() == 0)
        co_return absl::UnimplementedError(
            "the server is too old to take writes");
      id.set_history(history_ = server.history());
    }
    answer = co_await links_->routes.Take(run);
    // A restart before the first attempt has lost nothing of this request.
    if (ReasonOf(answer.status()) != Reason::kRestarted || request.retried)
      break;
  }
  if (ReasonOf(answer.status()) != Reason::kLeaseEnded) writers.GiveBack(id);
  co_return std::move(answer);
}

Task<absl::StatusOr<Answer>> Session::RunOn(Route& route, Request& request,
                                            Effect effect, Patience& patience) {
  Connections::Place place(route.connections, WeightOf(request),
                           request.accelerator);
  const bool small_read =
      effect == Effect::kNone &&
      request.input_bytes <= Connections::kLargestSmallInput;
  if (!small_read || !place.entered())
    GATHERD_CO_RETURN_IF_ERROR(
        co_await Prepare(place, effect, small_read, patience));
  const auto attempt = [&] {
    return transport_.Run(
        request, {place.connection(), route.is_local ? &route.control : nullptr,
                  patience});
  };
  absl::StatusOr<Answer> answer = co_await attempt();
  const auto repeats = [&](const absl::Status& status) {
    return Repeats(request, effect, status);
  };
  if (!repeats(answer.status())) co_return std::move(answer);
  co_return co_await Retry(place.connection(), patience, attempt, repeats);
}

Task<absl::StatusOr<Answer>> Session::RunUnderLease(Request& request,
                                                    Patience& patience) {
  GATHERD_CO_RETURN_IF_ERROR(Admit(Effect::kChanges, patience));
  Lease& lease = links_->lease;
  v1::RunRequest& program = *request.first->mutable_request();
  program.set_ticket(lease.NewTicket());
  absl::StatusOr<Answer> answer;
  // If the lease has ended, as a restart makes it do, nothing was stored.
  for (int attempt = 0; attempt < 2; ++attempt) {
    GATHERD_CO_ASSIGN_OR_RETURN(
        *program.mutable_lease(),
        co_await lease.Id(/*ended=*/program.lease(), patience));
    answer = co_await Run(request, Effect::kChanges, patience);
    if (ReasonOf(answer.status()) != Reason::kLeaseEnded) break;
  }
  // The server may have stored them, or may yet.
  if (!WasAnswered(answer.status()) && fork_depth_ == ForkDepth())
    lease.ReleaseTicket(program.ticket());
  co_return std::move(answer);
}

Task<absl::Status> Session::Ask(absl::string_view method,
                                const google::protobuf::MessageLite& request,
                                google::protobuf::MessageLite& response,
                                Effect effect, Patience& patience) {
  GATHERD_CO_RETURN_IF_ERROR(Admit(effect, patience));
  const auto ask = [&](Route& route) {
    return AskOn(route, method, request, response, effect, patience);
  };
  co_return co_await links_->routes.Take(ask);
}

Task<absl::Status> Session::AskOn(Route& route, absl::string_view method,
                                  const google::protobuf::MessageLite& request,
                                  google::protobuf::MessageLite& response,
                                  Effect effect, Patience& patience) {
  Connections::Place place(route.connections, /*input_bytes=*/0);
  GATHERD_CO_RETURN_IF_ERROR(
      co_await Prepare(place, effect, /*small_read=*/false, patience));
  const auto attempt = [&] {
    return place.connection().Ask(method, request, response, patience);
  };
  if (effect != Effect::kNone) co_return co_await attempt();
  co_return co_await Retry(place.connection(), patience, attempt);
}

void Session::UseLocalChannel(const v1::LocalChannel& channel) {
  const NoFork no_fork;
  if (options_.shared_memory) nearby_->Learn(channel);
}

Task<absl::Status> Session::FindLocalChannel(Patience& patience) {
  const v1::DescribeServerRequest request;
  v1::DescribeServerResponse response;
  GATHERD_CO_RETURN_IF_ERROR(co_await AskOn(links_->routes.network(),
                                            "DescribeServer", request, response,
                                            Effect::kOptional, patience));
  nearby_->Learn(response.local_channel());
  co_return absl::OkStatus();
}

void Session::Release(std::string id) {
  const NoFork no_fork;
  links_->lease.Release(std::move(id));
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

Reactor& Session::ReactorForCallbacks() {
  LeaveParent();
  return links_->routes.network().control.reactor();
}

absl::Status Session::Admit(Effect effect, Patience& patience) {
  LeaveParent();
  if (effect == Effect::kChanges && uses_replicas()) {
    return WithReason(
        Reason::kReplica,
        absl::FailedPreconditionError(absl::StrCat(
            "this client spreads its calls over the replicas at ", address(),
            ", so a put, a write or a drop would reach only one of them; start "
            "each with --load and send it SIGHUP to reload, or connect to the "
            "IP "
            "address of one server that is not a --replica")));
  }
  return patience.Check();
}

Task<absl::Status> Session::Prepare(Connections::Place& place, Effect effect,
                                    bool small_read, Patience& patience) {
  GATHERD_CO_RETURN_IF_ERROR(co_await place.Enter(patience));
  Connection& connection = place.connection();
  if (effect == Effect::kChanges &&
      Clock::now() - connection.last_heard() > kFresh) {
    Request ping;
    const auto attempt = [&] {
      return transport_.Run(ping, {connection, nullptr, patience});
    };
    GATHERD_CO_RETURN_IF_ERROR(
        (co_await Retry(connection, patience, attempt)).status());
  }
  // The caller may count on the memory of the tensors that it has let go of.
  if (!small_read && links_->lease.has_releases())
    (co_await links_->lease.SendReleases(connection, patience)).IgnoreError();
  co_return absl::OkStatus();
}

void Session::LeaveParent() {
  if (fork_depth_ == ForkDepth()) return;
  const MutexLock lock(mutex_);
  if (fork_depth_ == ForkDepth()) return;
  std::ignore = server_.release();  // Destroying it would stop the server.
  std::ignore = links_.release();
  links_ = std::make_unique<Links>(*this);
  transport_.Restart();
  fork_depth_ = ForkDepth();
}

void Session::Close() {
  const bool was_closed = closed_.exchange(true);
  std::unique_ptr<PrivateServer> server;  // Stops last, and holds up no fork.
  const NoFork no_fork;
  LeaveParent();
  if (was_closed) return;
  mutex_.Lock();
  server = std::move(server_);
  mutex_.Unlock();
  links_->routes.CloseConnections();
  links_->lease.End();
  transport_.Close();
  links_->routes.Close();
}

}  // namespace gatherd::internal
