#ifndef GATHERD_SERVER_RPC_HEALTH_H_
#define GATHERD_SERVER_RPC_HEALTH_H_

#include <string>

#include "absl/status/statusor.h"
#include "grpc/health/v1/health.pb.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

// Each device is a service of its own. The server as a whole stays healthy
// while a worker is being replaced, because requests then only wait.
HealthResponse::ServingStatus HealthOf(const Frontend& frontend,
                                       const std::string& service);

absl::StatusOr<HealthResponse> CheckHealth(const Frontend& frontend,
                                           const HealthRequest& request);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_HEALTH_H_
