// The requests other than Run, each a thin translation onto the engine.

#ifndef GATHERD_SERVER_RPC_CATALOG_H_
#define GATHERD_SERVER_RPC_CATALOG_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

absl::StatusOr<v1::GetTensorResponse> GetTensor(
    Frontend& frontend, const v1::GetTensorRequest& request);
absl::StatusOr<v1::ListTensorsResponse> ListTensors(
    Frontend& frontend, const v1::ListTensorsRequest& request);
Task<absl::StatusOr<v1::DropTensorResponse>> DropTensor(
    RequestScope& scope, const v1::DropTensorRequest& request);
absl::StatusOr<v1::ListDevicesResponse> ListDevices(
    Frontend& frontend, const v1::ListDevicesRequest& request);

absl::StatusOr<v1::DescribeServerResponse> DescribeServer(
    Frontend& frontend, const v1::DescribeServerRequest& request);

absl::StatusOr<v1::ReleaseResponse> Release(Frontend& frontend,
                                            const v1::ReleaseRequest& request);

// These last from the first call of a pair to the second.
absl::StatusOr<v1::OpenLeaseResponse> OpenLease(
    Frontend& frontend, const Call& call, const v1::OpenLeaseRequest& request);
void CloseLease(Frontend& frontend, const Call& call,
                const v1::OpenLeaseResponse& opened);
absl::StatusOr<v1::OpenArenaResponse> OpenArena(
    Frontend& frontend, const Call& call, const v1::OpenArenaRequest& request);
void CloseArena(Frontend& frontend, const Call& call,
                const v1::OpenArenaResponse& opened);

absl::StatusOr<ResidentKey> ReadRef(const v1::TensorRef& ref);
v1::ResidentTensor Describe(const Resident& resident);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_CATALOG_H_
