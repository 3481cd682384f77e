#include "client/cpp/client.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "base/status.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/convert.h"

namespace gatherd {
namespace {

using internal::Answer;
using internal::Effect;
using internal::Endpoint;
using internal::Request;
using internal::Session;

constexpr absl::string_view kClosedPayload = "gatherd/closed";

absl::StatusOr<RemoteTensor> ReadHandle(const v1::ResidentTensor& message,
                                        const std::string& address) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message.type()));
  return RemoteTensor{
      address,         message.ref().name(), message.ref().id(),
      std::move(type), message.device(),     message.generation(),
      nullptr};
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

absl::Status DropOn(Session& session, const RemoteTensor& handle,
                    Effect effect) {
  v1::DropTensorRequest request;
  GATHERD_ASSIGN_OR_RETURN(*request.mutable_ref(),
                           internal::RefTo(handle, session.address()));
  v1::DropTensorResponse response;
  return session.Call("DropTensor", request, response, effect);
}

std::shared_ptr<const void> DropWhenUnused(
    const RemoteTensor& handle, const std::shared_ptr<Session>& session) {
  return {new RemoteTensor(handle),
          [weak = std::weak_ptr(session)](const RemoteTensor* unused) {
            const std::unique_ptr<const RemoteTensor> owned(unused);
            // If this fails, the end of the lease frees the tensor.
            if (const auto alive = weak.lock())
              DropOn(*alive, *owned, Effect::kCleanUp).IgnoreError();
          }};
}

}  // namespace

absl::Status ClosedError(absl::string_view message) {
  absl::Status status = absl::FailedPreconditionError(message);
  status.SetPayload(kClosedPayload, absl::Cord());
  return status;
}

bool IsClosed(const absl::Status& status) {
  return status.GetPayload(kClosedPayload).has_value();
}

absl::StatusOr<Client> Client::Connect(const std::string& address,
                                       ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(address, options));
  return Greet(
      std::make_shared<Session>(std::move(endpoint), std::move(options)));
}

absl::StatusOr<Client> Client::StartPrivate(const std::string& program,
                                            ClientOptions options) {
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<internal::PrivateServer> server,
                           internal::PrivateServer::Start(program));
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(server->address(), {}));
  return Greet(std::make_shared<Session>(
      std::move(endpoint), std::move(options), std::move(server)));
}

absl::StatusOr<bool> Client::IsServing(const std::string& address,
                                       const ClientOptions& options,
                                       const std::string& service) {
  namespace health = grpc::health::v1;
  GATHERD_ASSIGN_OR_RETURN(Endpoint endpoint,
                           Endpoint::Create(address, options));
  health::HealthCheckRequest request;
  request.set_service(service);
  health::HealthCheckResponse response;
  GATHERD_RETURN_IF_ERROR(Session(std::move(endpoint), options)
                              .Call("/grpc.health.v1.Health/Check", request,
                                    response, Effect::kProbe));
  return response.status() == health::HealthCheckResponse::SERVING;
}

absl::StatusOr<Client> Client::Greet(std::shared_ptr<Session> session) {
  Request ping;
  GATHERD_RETURN_IF_ERROR(session->Run(ping, Effect::kNone).status());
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

absl::StatusOr<Outputs> Client::Run(std::span<const Expr> exprs,
                                    std::span<const Store> stores) const {
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           internal::BuildRequest(exprs, stores, address()));
  const bool needs_lease = std::ranges::any_of(
      stores, [](const Store& store) { return store.options.name.empty(); });
  const Effect effect = stores.empty() ? Effect::kNone : Effect::kChanges;
  GATHERD_ASSIGN_OR_RETURN(Answer answer, needs_lease
                                              ? session_->RunUnderLease(request)
                                              : session_->Run(request, effect));
  Outputs outputs{std::move(answer.results), {}};
  for (const v1::ResidentTensor& stored : answer.outcome.stored()) {
    GATHERD_ASSIGN_OR_RETURN(RemoteTensor handle,
                             ReadHandle(stored, address()));
    if (handle.name.empty())
      handle.ownership = DropWhenUnused(handle, session_);
    outputs.stored.push_back(std::move(handle));
  }
  return outputs;
}

absl::StatusOr<Explanation> Client::Explain(
    std::span<const Expr> exprs, std::span<const Store> stores) const {
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           internal::BuildRequest(exprs, stores, address()));
  request.first->mutable_request()->set_explain(true);
  GATHERD_ASSIGN_OR_RETURN(const Answer answer,
                           session_->Run(request, Effect::kNone));
  Explanation explanation;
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
  v1::GetTensorRequest request;
  request.mutable_ref()->set_name(name);
  v1::GetTensorResponse response;
  GATHERD_RETURN_IF_ERROR(
      session_->Call("GetTensor", request, response, Effect::kNone));
  return ReadHandle(response.tensor(), address());
}

absl::StatusOr<std::vector<RemoteTensor>> Client::Tensors() const {
  v1::ListTensorsResponse response;
  GATHERD_RETURN_IF_ERROR(session_->Call(
      "ListTensors", v1::ListTensorsRequest(), response, Effect::kNone));
  std::vector<RemoteTensor> handles;
  for (const v1::ResidentTensor& tensor : response.tensors()) {
    GATHERD_ASSIGN_OR_RETURN(handles.emplace_back(),
                             ReadHandle(tensor, address()));
  }
  return handles;
}

absl::Status Client::Drop(const std::string& name) const {
  RemoteTensor handle;
  handle.address = address();
  handle.name = name;
  return Drop(handle);
}

absl::Status Client::Drop(const RemoteTensor& handle) const {
  return DropOn(*session_, handle, Effect::kChanges);
}

absl::StatusOr<std::vector<DeviceInfo>> Client::Devices() const {
  v1::ListDevicesResponse response;
  GATHERD_RETURN_IF_ERROR(session_->Call(
      "ListDevices", v1::ListDevicesRequest(), response, Effect::kNone));
  std::vector<DeviceInfo> devices;
  for (const v1::Device& device : response.devices()) {
    devices.push_back({device.name(), HealthName(device.health()),
                       device.last_fault(), device.restarts(),
                       device.memory_used(), device.memory_limit(),
                       device.bytes_uploaded(), device.bytes_downloaded(),
                       device.bytes_allocated()});
  }
  return devices;
}

const std::string& Client::address() const { return session_->address(); }

bool Client::uses_shared_memory() const {
  return session_->uses_shared_memory();
}

void Client::Close() const { session_->Close(); }

}  // namespace gatherd
