// Conversions between our types and their protobuf and gRPC twins.

#ifndef GATHERD_PROTO_WIRE_CONVERT_H_
#define GATHERD_PROTO_WIRE_CONVERT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "gatherd/v1/gatherd.pb.h"
#include "grpcpp/support/status.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::wire {

// Reads and checks the type of a v1::TensorType or a v1::Tensor.
template <typename Message>
absl::StatusOr<TensorType> ReadType(const Message& message) {
  const std::optional<DType> dtype = DTypeNumbered(message.dtype());
  if (!dtype) {
    return absl::InvalidArgumentError(
        absl::StrCat("dtype is ", int{message.dtype()},
                     ", but must lie in [1, ", int{v1::DataType_MAX}, "]"));
  }
  const std::span<const int64_t> shape(message.shape().data(),
                                       message.shape_size());
  GATHERD_RETURN_IF_ERROR(CheckedByteSize(*dtype, shape).status());
  return TensorType{*dtype, Shape(shape.begin(), shape.end())};
}

template <typename Message>
void WriteType(const TensorType& type, Message& message) {
  message.set_dtype(static_cast<v1::DataType>(type.dtype));
  message.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

// Where a call that fails with a gRPC status carries its request id and its
// reason.
inline constexpr const char* kRequestIdTrailer = "gatherd-request-id";
inline constexpr const char* kReasonTrailer = "gatherd-reason";

// One that this release does not know counts as none.
Reason ReadReason(const std::string& name);
std::string NameOf(Reason reason);  // Of one that the server gives.

// All but PyTorch's count as NumPy's.
Convention ReadConvention(v1::Convention convention);
v1::Convention WriteConvention(Convention convention);

absl::Status ReadStatus(const v1::Outcome& outcome);
void WriteStatus(const absl::Status& status, v1::Outcome& outcome);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_CONVERT_H_
