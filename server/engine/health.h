#ifndef GATHERD_SERVER_ENGINE_HEALTH_H_
#define GATHERD_SERVER_ENGINE_HEALTH_H_

#include <string>

#include "absl/status/statusor.h"
#include "grpc/health/v1/health.pb.h"
#include "server/engine/engine.h"

namespace gatherd {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

// Each device is a service of its own. The server as a whole stays healthy
// while a worker is being replaced, because requests then only wait.
HealthResponse::ServingStatus HealthOf(const Engine& engine,
                                       const std::string& service);

absl::StatusOr<HealthResponse> CheckHealth(Engine& engine,
                                           const HealthRequest& request);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_HEALTH_H_
