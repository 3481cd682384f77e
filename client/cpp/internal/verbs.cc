#include "client/cpp/internal/verbs.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "client/cpp/internal/request.h"
#include "proto/wire/convert.h"

namespace gatherd::internal {
namespace {

absl::StatusOr<RemoteTensor> ReadHandle(const v1::ResidentTensor& message,
                                        const std::string& address) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message.type()));
  return RemoteTensor{
      address,
      message.ref().name(),
      message.ref().id(),
      std::move(type),
      message.device(),
      message.generation(),
      nullptr,
      wire::ReadConvention(message.convention()),
      std::make_shared<std::atomic<uint64_t>>(message.written_in())};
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

std::shared_ptr<const void> ReleaseWhenUnused(
    std::string id, const std::shared_ptr<Session>& session) {
  return {nullptr, [id = std::move(id), weak = std::weak_ptr(session),
                    depth = ForkDepth()](std::nullptr_t) {
            // A forked child only borrows the tensor.
            if (depth != ForkDepth()) return;
            if (const auto alive = weak.lock()) alive->Release(id);
          }};
}

}  // namespace

Task<absl::StatusOr<Outputs>> Run(Caller caller, ProgramView program) {
  Session& session = *caller.session;
  GATHERD_CO_ASSIGN_OR_RETURN(Request request, BuildRequest(program, session));
  const bool needs_lease = std::ranges::any_of(
      program.stores,
      [](const Store& store) { return store.options.name.empty(); });
  const Effect effect = program.stores.empty() && program.writes.empty()
                            ? Effect::kNone
                            : Effect::kChanges;
  // NOLINTNEXTLINE(misc-const-correctness): awaiting it changes it.
  Task<absl::StatusOr<Answer>> task =
      needs_lease ? session.RunUnderLease(request, caller.patience)
                  : session.Run(request, effect, caller.patience);
  GATHERD_CO_ASSIGN_OR_RETURN(Answer answer, co_await task);
  Outputs outputs{std::move(answer.results), {}, std::move(answer.gpu_results)};
  for (const v1::ResidentTensor& stored : answer.outcome().stored()) {
    GATHERD_CO_ASSIGN_OR_RETURN(RemoteTensor handle,
                                ReadHandle(stored, session.address()));
    if (handle.name.empty())
      handle.ownership = ReleaseWhenUnused(handle.id, caller.session);
    outputs.stored.push_back(std::move(handle));
  }
  co_return std::move(outputs);
}

Task<absl::StatusOr<Explanation>> Explain(Caller caller, ProgramView program) {
  GATHERD_CO_ASSIGN_OR_RETURN(Request request,
                              BuildRequest(program, *caller.session));
  request.first->mutable_request()->set_explain(true);
  GATHERD_CO_ASSIGN_OR_RETURN(
      const Answer answer,
      co_await caller.session->Run(request, Effect::kNone, caller.patience));
  Explanation explanation;
  explanation.gpu_route = answer.route;
  for (const v1::Group& group : answer.outcome().explanation().groups()) {
    GATHERD_CO_ASSIGN_OR_RETURN(explanation.groups.emplace_back(),
                                ReadGroup(group));
  }
  co_return std::move(explanation);
}

Task<absl::StatusOr<RemoteTensor>> Open(Caller caller,
                                        const std::string& name) {
  GATHERD_CO_RETURN_IF_ERROR(CheckUtf8("a name", name));
  v1::GetTensorRequest request;
  request.mutable_ref()->set_name(name);
  v1::GetTensorResponse response;
  GATHERD_CO_RETURN_IF_ERROR(co_await caller.session->Ask(
      "GetTensor", request, response, Effect::kNone, caller.patience));
  co_return ReadHandle(response.tensor(), caller.session->address());
}

Task<absl::StatusOr<std::vector<RemoteTensor>>> ListTensors(Caller caller) {
  const v1::ListTensorsRequest request;
  v1::ListTensorsResponse response;
  GATHERD_CO_RETURN_IF_ERROR(co_await caller.session->Ask(
      "ListTensors", request, response, Effect::kNone, caller.patience));
  std::vector<RemoteTensor> handles;
  for (const v1::ResidentTensor& tensor : response.tensors()) {
    GATHERD_CO_ASSIGN_OR_RETURN(handles.emplace_back(),
                                ReadHandle(tensor, caller.session->address()));
  }
  co_return std::move(handles);
}

Task<absl::Status> Drop(Caller caller, const RemoteTensor& handle) {
  GATHERD_CO_RETURN_IF_ERROR(CheckUtf8("a name", handle.name));
  v1::DropTensorRequest request;
  GATHERD_CO_ASSIGN_OR_RETURN(*request.mutable_ref(),
                              RefTo(handle, *caller.session));
  v1::DropTensorResponse response;
  co_return co_await caller.session->Ask("DropTensor", request, response,
                                         Effect::kChanges, caller.patience);
}

Task<absl::StatusOr<std::vector<DeviceInfo>>> ListDevices(Caller caller) {
  const v1::ListDevicesRequest request;
  v1::ListDevicesResponse response;
  GATHERD_CO_RETURN_IF_ERROR(co_await caller.session->Ask(
      "ListDevices", request, response, Effect::kNone, caller.patience));
  std::vector<DeviceInfo> devices;
  for (const v1::Device& device : response.devices()) {
    devices.push_back({device.name(), HealthName(device.health()),
                       device.last_fault(), device.restarts(),
                       device.memory_used(), device.memory_limit(),
                       device.bytes_uploaded(), device.bytes_downloaded(),
                       device.bytes_allocated(), device.uuid()});
  }
  co_return std::move(devices);
}

Task<absl::StatusOr<std::vector<ShardInfo>>> ListShards(Caller caller) {
  const v1::ListShardsRequest request;
  v1::ListShardsResponse response;
  GATHERD_CO_RETURN_IF_ERROR(co_await caller.session->Ask(
      "ListShards", request, response, Effect::kNone, caller.patience));
  std::vector<ShardInfo> shards;
  for (const v1::Shard& shard : response.shards()) {
    std::vector<ShardInfo::Rows> rows;
    for (const v1::Shard::Rows& part : shard.rows())
      rows.push_back({part.tensor(), part.begin(), part.end()});
    shards.push_back({shard.address(), shard.own(), shard.error(),
                      std::move(rows), shard.calls(), shard.bytes()});
  }
  co_return std::move(shards);
}

}  // namespace gatherd::internal
