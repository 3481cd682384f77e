#include "proto/wire/convert.h"

#include <string>

namespace gatherd::wire {

static_assert(static_cast<int>(DType::kFloat8E5m2) == v1::DataType_MAX);

Convention ReadConvention(v1::Convention convention) {
  return convention == v1::CONVENTION_TORCH ? Convention::kTorch
                                            : Convention::kNumpy;
}

v1::Convention WriteConvention(Convention convention) {
  return convention == Convention::kTorch ? v1::CONVENTION_TORCH
                                          : v1::CONVENTION_NUMPY;
}

// gRPC and Abseil number their status codes alike.

absl::Status ReadStatus(const v1::Outcome& outcome) {
  const auto code = static_cast<absl::StatusCode>(outcome.code());
  return WithRequestId(outcome.invalid_key()
                           ? InvalidKeyError(outcome.message())
                           : absl::Status(code, outcome.message()),
                       outcome.request_id());
}

void WriteStatus(const absl::Status& status, v1::Outcome& outcome) {
  outcome.set_code(status.raw_code());
  outcome.set_message(std::string(status.message()));
  outcome.set_invalid_key(IsInvalidKey(status));
  if (!status.ok()) outcome.set_request_id(RequestIdOf(status));
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a trailer, and clients refuse trailers past 8 KiB.
  constexpr size_t kMaxMessageBytes = 2048;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

}  // namespace gatherd::wire
