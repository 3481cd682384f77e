#include "proto/wire/convert.h"

#include <string>
#include <utility>

namespace gatherd::wire {

static_assert(static_cast<int>(kLastDType) == v1::DataType_MAX);

Convention ReadConvention(v1::Convention convention) {
  return convention == v1::CONVENTION_TORCH ? Convention::kTorch
                                            : Convention::kNumpy;
}

v1::Convention WriteConvention(Convention convention) {
  return convention == Convention::kTorch ? v1::CONVENTION_TORCH
                                          : v1::CONVENTION_NUMPY;
}

static_assert(static_cast<int>(Reason::kShardsDisagree) == v1::Reason_MAX);

Reason ReadReason(const std::string& name) {
  v1::Reason reason{};
  return v1::Reason_Parse(name, &reason) ? static_cast<Reason>(reason)
                                         : Reason::kNone;
}

std::string NameOf(Reason reason) {
  return v1::Reason_Name(static_cast<v1::Reason>(reason));
}

// gRPC and Abseil number their status codes alike.

absl::Status ReadStatus(const v1::Outcome& outcome) {
  absl::Status status(static_cast<absl::StatusCode>(outcome.code()),
                      outcome.message());
  if (v1::Reason_IsValid(outcome.reason()))
    status =
        WithReason(static_cast<Reason>(outcome.reason()), std::move(status));
  return WithRequestId(std::move(status), outcome.request_id());
}

void WriteStatus(const absl::Status& status, v1::Outcome& outcome) {
  outcome.set_code(status.raw_code());
  outcome.set_message(std::string(status.message()));
  if (status.ok()) return;
  outcome.set_invalid_key(IsInvalidKey(status));
  outcome.set_reason(static_cast<v1::Reason>(ReasonOf(status)));
  outcome.set_request_id(RequestIdOf(status));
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
