#include "server/rpc/health.h"

#include "base/status.h"

namespace gatherd {

HealthResponse::ServingStatus HealthOf(const Frontend& frontend,
                                       const std::string& service) {
  const auto status = [&](bool serving) {
    return serving && !frontend.draining ? HealthResponse::SERVING
                                         : HealthResponse::NOT_SERVING;
  };
  bool none_unavailable = true;
  for (const auto& device : frontend.engine.devices.all()) {
    const DeviceHealth health = device->state().health;
    if (device->name() == service)
      return status(health == DeviceHealth::kReady);
    none_unavailable &= health != DeviceHealth::kUnavailable;
  }
  const bool whole = service.empty() || service == "gatherd.v1.TensorService";
  return whole ? status(none_unavailable) : HealthResponse::SERVICE_UNKNOWN;
}

absl::StatusOr<HealthResponse> CheckHealth(const Frontend& frontend,
                                           const HealthRequest& request) {
  HealthResponse response;
  response.set_status(HealthOf(frontend, request.service()));
  if (response.status() != HealthResponse::SERVICE_UNKNOWN) return response;
  return absl::NotFoundError("there is no service or device " +
                             Quote(request.service()));
}

}  // namespace gatherd
