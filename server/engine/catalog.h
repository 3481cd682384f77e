// The requests other than Run, each a thin translation onto the engine.

#ifndef GATHERD_SERVER_ENGINE_CATALOG_H_
#define GATHERD_SERVER_ENGINE_CATALOG_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/engine.h"

namespace gatherd {

absl::StatusOr<v1::GetTensorResponse> GetTensor(
    Engine& engine, const v1::GetTensorRequest& request);
absl::StatusOr<v1::ListTensorsResponse> ListTensors(
    Engine& engine, const v1::ListTensorsRequest& request);
absl::StatusOr<v1::DropTensorResponse> DropTensor(
    Engine& engine, const v1::DropTensorRequest& request);
absl::StatusOr<v1::ListDevicesResponse> ListDevices(
    Engine& engine, const v1::ListDevicesRequest& request);

absl::StatusOr<v1::DescribeServerResponse> DescribeServer(
    Engine& engine, const v1::DescribeServerRequest& request);

// These last from the first call of a pair to the second.
absl::StatusOr<v1::OpenLeaseResponse> OpenLease(Engine& engine);
void CloseLease(Engine& engine, const v1::OpenLeaseResponse& opened);
absl::StatusOr<v1::OpenArenaResponse> OpenArena(Engine& engine);
void CloseArena(Engine& engine, const v1::OpenArenaResponse& opened);

absl::StatusOr<ResidentKey> ReadRef(const v1::TensorRef& ref);
v1::ResidentTensor Describe(const Resident& resident);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_CATALOG_H_
