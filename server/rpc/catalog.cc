#include "server/rpc/catalog.h"

#include <memory>
#include <utility>
#include <vector>

#include "base/random_id.h"
#include "base/status.h"
#include "proto/wire/convert.h"

namespace gatherd {

static_assert(static_cast<int>(DeviceHealth::kUnavailable) ==
              v1::DeviceHealth_MAX);

absl::StatusOr<v1::GetTensorResponse> GetTensor(
    Frontend& frontend, const v1::GetTensorRequest& request) {
  GATHERD_ASSIGN_OR_RETURN(const ResidentKey key, ReadRef(request.ref()));
  GATHERD_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> found,
                           frontend.engine.store.Find({&key, 1}));
  v1::GetTensorResponse response;
  *response.mutable_tensor() = Describe(*found.front());
  return response;
}

absl::StatusOr<v1::ListTensorsResponse> ListTensors(
    Frontend& frontend, const v1::ListTensorsRequest& /*request*/) {
  v1::ListTensorsResponse response;
  for (const ResidentPtr& resident : frontend.engine.store.List())
    *response.add_tensors() = Describe(*resident);
  return response;
}

Task<absl::StatusOr<v1::DropTensorResponse>> DropTensor(
    RequestScope& scope, const v1::DropTensorRequest& request) {
  Engine& engine = scope.frontend.engine;
  GATHERD_CO_RETURN_IF_ERROR(scope.CheckMayWrite());
  Change change;
  GATHERD_CO_ASSIGN_OR_RETURN(change.update.dropped.emplace_back(),
                              ReadRef(request.ref()));
  co_await engine.threads.Enter();  // Freeing gigabytes takes a while.
  GATHERD_CO_RETURN_IF_ERROR(
      (co_await engine.committer.Commit(std::move(change), scope.requester))
          .status());
  engine.admission.Reconsider();
  co_return v1::DropTensorResponse();
}

absl::StatusOr<v1::ListDevicesResponse> ListDevices(
    Frontend& frontend, const v1::ListDevicesRequest& /*request*/) {
  v1::ListDevicesResponse response;
  for (const auto& device : frontend.engine.devices.all()) {
    const DeviceState state = device->state();
    v1::Device& described = *response.add_devices();
    described.set_name(device->name());
    described.set_uuid(state.uuid);
    described.set_memory_used(state.memory_used);
    described.set_memory_limit(state.memory_limit);
    described.set_health(static_cast<v1::DeviceHealth>(state.health));
    described.set_last_fault(state.last_fault);
    described.set_restarts(state.restarts);
    described.set_bytes_allocated(state.bytes_allocated);
    described.set_bytes_uploaded(state.bytes_uploaded);
    described.set_bytes_downloaded(state.bytes_downloaded);
  }
  return response;
}

absl::StatusOr<v1::DescribeServerResponse> DescribeServer(
    Frontend& frontend, const v1::DescribeServerRequest& /*request*/) {
  v1::DescribeServerResponse response;
  response.set_version(GATHERD_VERSION);
  response.set_replica(frontend.options.replica);
  response.set_history(frontend.engine.committer.history());
  v1::LocalChannel& channel = *response.mutable_local_channel();
  channel.set_space(frontend.local_address.space());
  channel.set_socket(frontend.local_address.socket());
  channel.set_key(frontend.local_address.key());
  return response;
}

absl::StatusOr<v1::ReleaseResponse> Release(Frontend& frontend,
                                            const v1::ReleaseRequest& request) {
  if (request.end()) frontend.leases.Close(request.lease());
  frontend.engine.store.Release(
      request.lease(),
      std::vector<std::string>(request.ids().begin(), request.ids().end()),
      {request.tickets().data(), static_cast<size_t>(request.tickets_size())});
  frontend.engine.admission.Reconsider();
  return v1::ReleaseResponse();
}

absl::StatusOr<v1::OpenLeaseResponse> OpenLease(
    Frontend& frontend, const Call& call, const v1::OpenLeaseRequest& request) {
  v1::OpenLeaseResponse response;
  GATHERD_ASSIGN_OR_RETURN(*response.mutable_lease(),
                           frontend.leases.Hold(request, call));
  return response;
}

void CloseLease(Frontend& frontend, const Call& call,
                const v1::OpenLeaseResponse& opened) {
  frontend.leases.LetGo(opened.lease(), call);
}

absl::StatusOr<v1::OpenArenaResponse> OpenArena(
    Frontend& frontend, const Call& call,
    const v1::OpenArenaRequest& /*request*/) {
  v1::OpenArenaResponse response;
  if (!call.is_local) {
    // The caller will take us for a server on another host.
    response.set_socket(RandomId());
    return response;
  }
  GATHERD_ASSIGN_OR_RETURN(const std::shared_ptr<Arena> arena,
                           frontend.arenas.Open());
  response.set_arena(arena->id());
  response.set_socket(arena->socket_name());
  return response;
}

void CloseArena(Frontend& frontend, const Call& /*call*/,
                const v1::OpenArenaResponse& opened) {
  frontend.arenas.Close(opened.arena());
}

absl::StatusOr<ResidentKey> ReadRef(const v1::TensorRef& ref) {
  if (ref.has_name()) return ResidentKey{.named = true, .text = ref.name()};
  if (ref.has_id()) return ResidentKey{.named = false, .text = ref.id()};
  return absl::InvalidArgumentError(
      "the tensor reference is empty, but needs a name or an id");
}

v1::ResidentTensor Describe(const Resident& resident) {
  v1::ResidentTensor described;
  if (resident.key.named) {
    described.mutable_ref()->set_name(resident.key.text);
  } else {
    described.mutable_ref()->set_id(resident.key.text);
  }
  wire::WriteType(resident.type, *described.mutable_type());
  described.set_device(resident.device->name());
  described.set_generation(resident.generation);
  described.set_written_in(resident.written_in);
  described.set_convention(wire::WriteConvention(resident.convention));
  return described;
}

}  // namespace gatherd
