#include "client/cpp/client.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/status.h"
#include "base/utf8.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/prepared_requests.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"
#include "client/cpp/internal/verbs.h"
#include "grpc/health/v1/health.pb.h"

namespace gatherd {
namespace {

using internal::Caller;
using internal::Effect;
using internal::Endpoint;
using internal::Patience;
using internal::Reactor;
using internal::Request;
using internal::Servers;
using internal::Session;
using internal::ViewOf;

// Whether this thread is inside Start.
thread_local bool is_starting = false;

// For the first call to a server, which may still be starting.
CallLimits FirstCallLimits(const ClientOptions& options) {
  using Seconds = std::chrono::duration<double>;
  // Anything longer counts as no timeout, and so is hardly retried.
  constexpr Seconds kLongestWait = std::chrono::years(10);
  const Seconds usual = options.timeout && *options.timeout < kLongestWait
                            ? *options.timeout
                            : internal::kDefaultRetryPeriod;
  if (!options.wait || *options.wait <= usual) return {};
  return {.timeout = std::min(*options.wait, kLongestWait)};
}

// Runs the task that `verb` makes for a Caller, on this thread.
template <typename Verb>
auto RunBlocking(const std::shared_ptr<Session>& session,
                 const CallLimits& limits, const Verb& verb) {
  Patience patience(session->options(), limits, session->closed());
  const internal::NoFork no_fork;
  return RunInline(verb(Caller{session, patience}));
}

template <typename Verb, typename Result>
Detached RunDetached(std::shared_ptr<Session> session, const CallLimits& limits,
                     std::optional<Verb> verb, Client::Done<Result> done) {
  std::optional<Patience> patience(std::in_place, session->options(), limits,
                                   session->closed(),
                                   internal::Waiting::kSuspends);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): they empty only below.
  Result result = co_await (*verb)(Caller{session, *patience});
  // The caller may hold a lock that `done` takes, or `done` may call again.
  if (is_starting) {
    Reactor::Waiter soon;
    co_await Reactor::Suspension{
        {}, session->ReactorForCallbacks(), soon, internal::Clock::now()};
  }
  const internal::NoFork::Pause pause;
  // Once it is told, the caller may expect to hold the last copies.
  patience.reset();
  verb.reset();
  session.reset();
  std::exchange(done, nullptr)(std::move(result));
}

// The same, but it returns at once. `verb` must own what the task refers to.
template <typename Verb, typename Result>
void Start(std::shared_ptr<Session> session, const CallLimits& limits,
           Verb verb, Client::Done<Result> done) {
  const internal::NoFork no_fork;
  const bool was_starting = std::exchange(is_starting, true);
  RunDetached(std::move(session), limits, std::optional(std::move(verb)),
              std::move(done));
  is_starting = was_starting;
}

template <typename Response>
absl::StatusOr<Response> Ask(const std::shared_ptr<Session>& session,
                             absl::string_view method,
                             const google::protobuf::MessageLite& request,
                             Effect effect) {
  Response response;
  GATHERD_RETURN_IF_ERROR(RunBlocking(
      session, FirstCallLimits(session->options()), [&](Caller caller) {
        return session->Ask(method, request, response, effect, caller.patience);
      }));
  return response;
}

RemoteTensor HandleNamed(const std::string& name, const std::string& address) {
  RemoteTensor handle;
  handle.address = address;
  handle.name = name;
  return handle;
}

Servers ServersNamedBy(const std::string& address) {
  return internal::NamesReplicas(address) ? Servers::kReplicas : Servers::kOne;
}

absl::StatusOr<v1::DescribeServerResponse> Describe(
    const std::shared_ptr<Session>& session) {
  return Ask<v1::DescribeServerResponse>(
      session, "DescribeServer", v1::DescribeServerRequest(), Effect::kNone);
}

// A plain name may stand for replicas too, as a headless service's does.
bool HidesReplicas(const std::string& address,
                   const v1::DescribeServerResponse& server) {
  if (internal::IsUnixSocket(address)) return false;
  const internal::NoFork no_fork;  // The resolver has locks.
  return server.replica() || internal::ResolvesToSeveralMachines(address);
}

}  // namespace

absl::Status ClosedError(absl::string_view message) {
  return WithReason(Reason::kClosed, absl::FailedPreconditionError(message));
}

bool IsClosed(const absl::Status& status) {
  return ReasonOf(status) == Reason::kClosed;
}

absl::StatusOr<Client> Client::Connect(const std::string& address,
                                       ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(const Endpoint endpoint,
                           Endpoint::Create(address, options));
  auto session =
      std::make_shared<Session>(endpoint, ServersNamedBy(address), options);
  if (session->uses_replicas() || session->uses_shared_memory())
    return Greet(std::move(session));
  GATHERD_ASSIGN_OR_RETURN(const auto server, Describe(session));
  if (HidesReplicas(address, server)) {
    session = std::make_shared<Session>(endpoint, Servers::kReplicas,
                                        std::move(options));
  } else {
    session->UseLocalChannel(server.local_channel());
  }
  return Greet(std::move(session));
}

absl::StatusOr<Client> Client::StartPrivate(const std::string& program,
                                            ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<internal::PrivateServer> server,
                           internal::PrivateServer::Start(program));
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(server->address(), {}));
  auto session =
      std::make_shared<Session>(std::move(endpoint), Servers::kOne,
                                std::move(options), std::move(server));
  GATHERD_ASSIGN_OR_RETURN(const auto described, Describe(session));
  session->UseLocalChannel(described.local_channel());
  return Greet(std::move(session));
}

absl::StatusOr<bool> Client::IsServing(const std::string& address,
                                       const ClientOptions& options,
                                       const std::string& service) {
  using Response = grpc::health::v1::HealthCheckResponse;
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a device", service));
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(address, options));
  const auto session = std::make_shared<Session>(
      std::move(endpoint), ServersNamedBy(address), options);
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  GATHERD_ASSIGN_OR_RETURN(
      const auto response,
      Ask<Response>(session, "/grpc.health.v1.Health/Check", request,
                    options.wait ? Effect::kNone : Effect::kOptional));
  return response.status() == Response::SERVING;
}

absl::StatusOr<Client> Client::Greet(std::shared_ptr<Session> session) {
  Request ping;
  GATHERD_RETURN_IF_ERROR(
      RunBlocking(session, FirstCallLimits(session->options()),
                  [&](Caller caller) {
                    return session->Run(ping, Effect::kNone, caller.patience);
                  })
          .status());
  return Client(std::move(session));
}

absl::StatusOr<Tensor> Client::Run(const Expr& expr) const {
  GATHERD_ASSIGN_OR_RETURN(std::vector<Tensor> results, Run({&expr, 1}));
  return std::move(results.front());
}

absl::StatusOr<std::vector<Tensor>> Client::Run(
    std::span<const Expr> exprs) const {
  GATHERD_ASSIGN_OR_RETURN(Outputs outputs, Run(exprs, {}));
  return std::move(outputs.results);
}

absl::StatusOr<GpuTensor> Client::RunToGpu(const Expr& expr, int gpu) const {
  GATHERD_ASSIGN_OR_RETURN(Outputs outputs, Run({&expr, 1}, {}, ToGpu{gpu}));
  return std::move(outputs.gpu_results.front());
}

absl::StatusOr<Outputs> Client::Run(std::span<const Expr> exprs,
                                    std::span<const Store> stores,
                                    std::optional<ToGpu> to) const {
  return RunBlocking(session_, limits_, [&](Caller caller) {
    return internal::Run(caller, {exprs, stores, to});
  });
}

absl::StatusOr<Outputs> Client::Transact(const Transaction& transaction) const {
  return RunBlocking(session_, limits_, [&](Caller caller) {
    return internal::Run(caller, ViewOf(transaction));
  });
}

absl::Status Client::Assign(RemoteTensor target, Key key, Expr values,
                            OpOptions options) const {
  return Transact(
             {.writes = {Write::Assign(std::move(target), std::move(key),
                                       std::move(values), std::move(options))}})
      .status();
}

absl::Status Client::IndexAdd(RemoteTensor target, int64_t dim, Expr index,
                              Expr source, Alpha alpha,
                              OpOptions options) const {
  return Transact({.writes = {Write::IndexAdd(
                       std::move(target), dim, std::move(index),
                       std::move(source), alpha, std::move(options))}})
      .status();
}

absl::Status Client::Stream(std::span<const Expr> exprs,
                            ResultStream& results) const {
  return RunBlocking(session_, limits_,
                     [&](Caller caller) {
                       return internal::Run(
                           caller, {.exprs = exprs, .stream = &results});
                     })
      .status();
}

void Client::TransactAsync(Transaction transaction,
                           Done<absl::StatusOr<Outputs>> done) const {
  auto verb = [transaction = std::move(transaction)](Caller caller) {
    return internal::Run(caller, ViewOf(transaction));
  };
  Start(session_, limits_, std::move(verb), std::move(done));
}

void Client::RunAsync(std::vector<Expr> exprs, std::vector<Store> stores,
                      Done<absl::StatusOr<Outputs>> done,
                      std::optional<ToGpu> to) const {
  TransactAsync({std::move(exprs), std::move(stores), {}, to}, std::move(done));
}

std::future<absl::StatusOr<Outputs>> Client::RunAsync(
    std::vector<Expr> exprs, std::vector<Store> stores) const {
  const auto promise =
      std::make_shared<std::promise<absl::StatusOr<Outputs>>>();
  std::future<absl::StatusOr<Outputs>> future = promise->get_future();
  RunAsync(std::move(exprs), std::move(stores),
           [promise](absl::StatusOr<Outputs> outputs) {
             promise->set_value(std::move(outputs));
           });
  return future;
}

absl::StatusOr<Explanation> Client::Explain(std::span<const Expr> exprs,
                                            std::span<const Store> stores,
                                            std::optional<ToGpu> to) const {
  return RunBlocking(session_, limits_, [&](Caller caller) {
    return internal::Explain(caller, {exprs, stores, to});
  });
}

void Client::ExplainAsync(std::vector<Expr> exprs, std::vector<Store> stores,
                          Done<absl::StatusOr<Explanation>> done,
                          std::optional<ToGpu> to) const {
  auto verb = [exprs = std::move(exprs), stores = std::move(stores),
               to](Caller caller) {
    return internal::Explain(caller, {exprs, stores, to});
  };
  Start(session_, limits_, std::move(verb), std::move(done));
}

absl::StatusOr<RemoteTensor> Client::Put(const Expr& value,
                                         const PutOptions& options) const {
  const Store store{value, options};
  GATHERD_ASSIGN_OR_RETURN(Outputs outputs, Run({}, {&store, 1}));
  return std::move(outputs.stored.front());
}

absl::StatusOr<RemoteTensor> Client::Open(const std::string& name) const {
  return RunBlocking(session_, limits_, [&](Caller caller) {
    return internal::Open(caller, name);
  });
}

void Client::OpenAsync(std::string name,
                       Done<absl::StatusOr<RemoteTensor>> done) const {
  auto verb = [name = std::move(name)](Caller caller) {
    return internal::Open(caller, name);
  };
  Start(session_, limits_, std::move(verb), std::move(done));
}

absl::StatusOr<std::vector<RemoteTensor>> Client::Tensors() const {
  return RunBlocking(session_, limits_, internal::ListTensors);
}

void Client::TensorsAsync(
    Done<absl::StatusOr<std::vector<RemoteTensor>>> done) const {
  Start(session_, limits_, internal::ListTensors, std::move(done));
}

absl::Status Client::Drop(const std::string& name) const {
  return Drop(HandleNamed(name, address()));
}

absl::Status Client::Drop(const RemoteTensor& handle) const {
  return RunBlocking(session_, limits_, [&](Caller caller) {
    return internal::Drop(caller, handle);
  });
}

void Client::DropAsync(const std::string& name, Done<absl::Status> done) const {
  DropAsync(HandleNamed(name, address()), std::move(done));
}

void Client::DropAsync(RemoteTensor handle, Done<absl::Status> done) const {
  auto verb = [handle = std::move(handle)](Caller caller) {
    return internal::Drop(caller, handle);
  };
  Start(session_, limits_, std::move(verb), std::move(done));
}

absl::StatusOr<std::vector<DeviceInfo>> Client::Devices() const {
  return RunBlocking(session_, limits_, internal::ListDevices);
}

void Client::DevicesAsync(
    Done<absl::StatusOr<std::vector<DeviceInfo>>> done) const {
  Start(session_, limits_, internal::ListDevices, std::move(done));
}

absl::StatusOr<std::vector<ShardInfo>> Client::Shards() const {
  return RunBlocking(session_, limits_, internal::ListShards);
}

const std::string& Client::address() const { return session_->address(); }

bool Client::uses_replicas() const { return session_->uses_replicas(); }

bool Client::uses_shared_memory() const {
  return session_->uses_shared_memory();
}

void Client::Close() const { session_->Close(); }

RowLookup::RowLookup(Client client, RemoteTensor table, Op op,
                     OpOptions options)
    : client_(std::move(client)),
      requests_(std::make_shared<internal::PreparedRequests>(
          [table = Expr(std::move(table)), op,
           options = std::move(options)](auto tensors) {
            const Expr ids = tensors[0];
            return Transaction{{op == Op::kIndex
                                    ? table.Index({ids}, options)
                                    : table.Apply(op, 0, ids, options)}};
          })) {}

void RowLookup::RunAsync(Tensor ids,
                         Client::Done<absl::StatusOr<Tensor>> done) const {
  auto verb = [requests = requests_, ids = std::move(ids)](Caller caller) {
    return requests->Run(*caller.session, {&ids, 1}, caller.patience);
  };
  Start(client_.session_, client_.limits_, std::move(verb), std::move(done));
}

absl::StatusOr<Tensor> RowLookup::Run(const Tensor& ids) const {
  return RunBlocking(client_.session_, client_.limits_, [&](Caller caller) {
    return requests_->Run(*caller.session, {&ids, 1}, caller.patience);
  });
}

RowWriter::RowWriter(Client client, RemoteTensor table, OpOptions options)
    : client_(std::move(client)),
      requests_(std::make_shared<internal::PreparedRequests>(
          [table = std::move(table),
           options = std::move(options)](auto tensors) {
            return Transaction{
                .writes = {Write::Assign(table, {Expr(tensors[0])}, tensors[1],
                                         options)}};
          })) {}

absl::Status RowWriter::Assign(Tensor ids, Tensor rows) const {
  const std::array tensors = {std::move(ids), std::move(rows)};
  return RunBlocking(client_.session_, client_.limits_,
                     [&](Caller caller) {
                       return requests_->Run(*caller.session, tensors,
                                             caller.patience);
                     })
      .status();
}

}  // namespace gatherd
