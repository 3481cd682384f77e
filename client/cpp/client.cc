#include "client/cpp/client.h"

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "base/utf8.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/convert.h"

namespace gatherd {
namespace {

using internal::Answer;
using internal::Effect;
using internal::Endpoint;
using internal::Patience;
using internal::Request;
using internal::Servers;
using internal::Session;

absl::StatusOr<RemoteTensor> ReadHandle(const v1::ResidentTensor& message,
                                        const std::string& address) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message.type()));
  return RemoteTensor{address,
                      message.ref().name(),
                      message.ref().id(),
                      std::move(type),
                      message.device(),
                      message.generation(),
                      nullptr,
                      wire::ReadConvention(message.convention())};
}

absl::StatusOr<Explanation::Group> ReadGroup(const v1::Group& message) {
  Explanation::Group group{
      message.scope(), {message.steps().begin(), message.steps().end()}, {}};
  for (const v1::Pass& pass : message.passes()) {
    GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(pass.type()));
    group.passes.push_back({static_cast<int>(pass.step()), pass.op(),
                            std::move(type), pass.device(), pass.reason(),
                            pass.allocated(), pass.kernel(), pass.bytes_moved(),
                            pass.index_bytes()});
  }
  return group;
}

std::string HealthName(v1::DeviceHealth health) {
  if (health == v1::DEVICE_HEALTH_READY) return "ready";
  return health == v1::DEVICE_HEALTH_STARTING ? "starting" : "unavailable";
}

template <typename Response>
absl::StatusOr<Response> Ask(Session& session, const CallLimits& limits,
                             const std::string& method,
                             const google::protobuf::MessageLite& request,
                             Effect effect = Effect::kNone) {
  Response response;
  Patience patience = session.Begin(limits);
  GATHERD_RETURN_IF_ERROR(
      session.Call(method, request, response, effect, patience));
  return response;
}

std::shared_ptr<const void> DropWhenUnused(
    std::string id, const std::shared_ptr<Session>& session) {
  return {nullptr, [id = std::move(id), weak = std::weak_ptr(session),
                    depth = internal::ForkDepth()](std::nullptr_t) {
            // A forked child only borrows the tensor.
            if (depth != internal::ForkDepth()) return;
            if (const auto alive = weak.lock()) alive->Release(id);
          }};
}

Servers ServersNamedBy(const std::string& address) {
  return internal::NamesReplicas(address) ? Servers::kReplicas : Servers::kOne;
}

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

// A plain name may stand for replicas too, as a headless service's does.
absl::StatusOr<bool> HidesReplicas(Session& session) {
  if (session.uses_replicas() || internal::IsUnixSocket(session.address()))
    return false;
  GATHERD_ASSIGN_OR_RETURN(const auto server,
                           Ask<v1::DescribeServerResponse>(
                               session, FirstCallLimits(session.options()),
                               "DescribeServer", v1::DescribeServerRequest()));
  const internal::NoFork no_fork;  // The resolver has locks.
  return server.replica() ||
         internal::ResolvesToSeveralMachines(session.address());
}

}  // namespace

absl::Status ClosedError(absl::string_view message) {
  return WithReason(Reason::kClosed, absl::FailedPreconditionError(message));
}

bool IsClosed(const absl::Status& status) {
  return ReasonOf(status) == Reason::kClosed;
}

void Client::EnableFork() { internal::StartGrpc(/*forkable=*/true); }

absl::StatusOr<Client> Client::Connect(const std::string& address,
                                       ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(const Endpoint endpoint,
                           Endpoint::Create(address, options));
  auto session =
      std::make_shared<Session>(endpoint, ServersNamedBy(address), options);
  GATHERD_ASSIGN_OR_RETURN(const bool replicas, HidesReplicas(*session));
  if (replicas)
    session = std::make_shared<Session>(endpoint, Servers::kReplicas,
                                        std::move(options));
  return Greet(std::move(session));
}

absl::StatusOr<Client> Client::StartPrivate(const std::string& program,
                                            ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<internal::PrivateServer> server,
                           internal::PrivateServer::Start(program));
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(server->address(), {}));
  return Greet(std::make_shared<Session>(std::move(endpoint), Servers::kOne,
                                         std::move(options),
                                         std::move(server)));
}

absl::StatusOr<bool> Client::IsServing(const std::string& address,
                                       const ClientOptions& options,
                                       const std::string& service) {
  using Response = grpc::health::v1::HealthCheckResponse;
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a device", service));
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(address, options));
  Session session(std::move(endpoint), ServersNamedBy(address), options);
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  GATHERD_ASSIGN_OR_RETURN(
      const auto response,
      Ask<Response>(session, FirstCallLimits(options),
                    "/grpc.health.v1.Health/Check", request,
                    options.wait ? Effect::kNone : Effect::kOptional));
  return response.status() == Response::SERVING;
}

absl::StatusOr<Client> Client::Greet(std::shared_ptr<Session> session) {
  Request ping;
  Patience patience = session->Begin(FirstCallLimits(session->options()));
  GATHERD_RETURN_IF_ERROR(session->Run(ping, Effect::kNone, patience).status());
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
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           internal::BuildRequest(exprs, stores, *session_));
  request.to = to;
  const bool needs_lease = std::ranges::any_of(
      stores, [](const Store& store) { return store.options.name.empty(); });
  const Effect effect = stores.empty() ? Effect::kNone : Effect::kChanges;
  Patience patience = session_->Begin(limits_);
  GATHERD_ASSIGN_OR_RETURN(
      Answer answer, needs_lease ? session_->RunUnderLease(request, patience)
                                 : session_->Run(request, effect, patience));
  Outputs outputs{std::move(answer.results), {}, std::move(answer.gpu_results)};
  for (const v1::ResidentTensor& stored : answer.outcome.stored()) {
    GATHERD_ASSIGN_OR_RETURN(RemoteTensor handle,
                             ReadHandle(stored, address()));
    if (handle.name.empty())
      handle.ownership = DropWhenUnused(handle.id, session_);
    outputs.stored.push_back(std::move(handle));
  }
  return outputs;
}

void Client::RunAsync(std::vector<Expr> exprs, std::vector<Store> stores,
                      std::function<void(absl::StatusOr<Outputs>)> done) const {
  auto call = [client = *this, exprs = std::move(exprs),
               stores = std::move(stores),
               start = internal::Clock::now()]() mutable {
    auto& timeout = client.limits_.timeout;
    if (!timeout) timeout = client.session_->options().timeout;
    if (timeout) *timeout -= internal::Clock::now() - start;
    return client.Run(exprs, stores);
  };
  session_->workers()->Submit(
      [call = std::optional(std::move(call)),
       done = std::move(done)]() mutable {
        absl::StatusOr<Outputs> outputs = (*call)();
        // Once it is told, the caller may expect to hold the last copies.
        call.reset();
        done(std::move(outputs));
      },
      limits_.stop);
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
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           internal::BuildRequest(exprs, stores, *session_));
  request.to = to;
  request.first->mutable_request()->set_explain(true);
  Patience patience = session_->Begin(limits_);
  GATHERD_ASSIGN_OR_RETURN(const Answer answer,
                           session_->Run(request, Effect::kNone, patience));
  Explanation explanation;
  explanation.gpu_route = answer.route;
  for (const v1::Group& group : answer.outcome.explanation().groups()) {
    GATHERD_ASSIGN_OR_RETURN(explanation.groups.emplace_back(),
                             ReadGroup(group));
  }
  return explanation;
}

absl::StatusOr<RemoteTensor> Client::Put(const Expr& value,
                                         const PutOptions& options) const {
  const Store store{value, options};
  GATHERD_ASSIGN_OR_RETURN(Outputs outputs, Run({}, {&store, 1}));
  return std::move(outputs.stored.front());
}

absl::StatusOr<RemoteTensor> Client::Open(const std::string& name) const {
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a name", name));
  v1::GetTensorRequest request;
  request.mutable_ref()->set_name(name);
  GATHERD_ASSIGN_OR_RETURN(
      const auto response,
      Ask<v1::GetTensorResponse>(*session_, limits_, "GetTensor", request));
  return ReadHandle(response.tensor(), address());
}

absl::StatusOr<std::vector<RemoteTensor>> Client::Tensors() const {
  GATHERD_ASSIGN_OR_RETURN(
      const auto response,
      Ask<v1::ListTensorsResponse>(*session_, limits_, "ListTensors",
                                   v1::ListTensorsRequest()));
  std::vector<RemoteTensor> handles;
  for (const v1::ResidentTensor& tensor : response.tensors()) {
    GATHERD_ASSIGN_OR_RETURN(handles.emplace_back(),
                             ReadHandle(tensor, address()));
  }
  return handles;
}

absl::Status Client::Drop(const std::string& name) const {
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a name", name));
  RemoteTensor handle;
  handle.address = address();
  handle.name = name;
  return Drop(handle);
}

absl::Status Client::Drop(const RemoteTensor& handle) const {
  v1::DropTensorRequest request;
  GATHERD_ASSIGN_OR_RETURN(*request.mutable_ref(),
                           internal::RefTo(handle, *session_));
  return Ask<v1::DropTensorResponse>(*session_, limits_, "DropTensor", request,
                                     Effect::kChanges)
      .status();
}

absl::StatusOr<std::vector<DeviceInfo>> Client::Devices() const {
  GATHERD_ASSIGN_OR_RETURN(
      const auto response,
      Ask<v1::ListDevicesResponse>(*session_, limits_, "ListDevices",
                                   v1::ListDevicesRequest()));
  std::vector<DeviceInfo> devices;
  for (const v1::Device& device : response.devices()) {
    devices.push_back({device.name(), HealthName(device.health()),
                       device.last_fault(), device.restarts(),
                       device.memory_used(), device.memory_limit(),
                       device.bytes_uploaded(), device.bytes_downloaded(),
                       device.bytes_allocated(), device.uuid()});
  }
  return devices;
}

const std::string& Client::address() const { return session_->address(); }

bool Client::uses_replicas() const { return session_->uses_replicas(); }

bool Client::uses_shared_memory() const {
  return session_->uses_shared_memory();
}

void Client::Close() const { session_->Close(); }

}  // namespace gatherd
