#include "server/engine/value.h"

#include "base/status.h"

namespace gatherd {

Value::Value(const Tensor& tensor, Device* device, Residency residency)
    : plan_(Plan::Identity(tensor.type)),
      source_(tensor.buffer),
      device_(device),
      resident_(std::move(residency)) {}

Value Value::Then(Plan plan, Device* device) const {
  Value result;
  result.plan_ = std::move(plan);
  result.source_ = source_;
  result.device_ = device;
  result.resident_ = resident_;
  return result;
}

absl::Status Value::Read(Range range, std::byte* destination,
                         const Cancellation& cancellation) {
  if (range.size() == 0) return absl::OkStatus();
  GATHERD_RETURN_IF_ERROR(UploadOnce(cancellation));
  return device_->Run(plan_, source_, range, destination, cancellation);
}

absl::StatusOr<std::string> Value::NameKernel(
    const Cancellation& cancellation) {
  GATHERD_RETURN_IF_ERROR(UploadOnce(cancellation));
  return device_->NameKernel(plan_, source_, cancellation);
}

absl::Status Value::Compute(const MemoryPool& pool,
                            const Cancellation& cancellation) {
  if (computed()) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(
      const Tensor result,
      Tensor::Allocate(plan_.type, pool, device_->sharing()));
  Residency residency;
  if (plan_.size() > 0) {
    GATHERD_RETURN_IF_ERROR(UploadOnce(cancellation));
    GATHERD_ASSIGN_OR_RETURN(
        residency,
        device_->Compute(plan_, source_, result.buffer, cancellation));
  }
  *this = Value(result, device_, std::move(residency));
  return absl::OkStatus();
}

absl::Status Value::UploadOnce(const Cancellation& cancellation) {
  if (device_->is_local() || !uploads_.empty()) return absl::OkStatus();
  std::vector<Buffer> buffers = TablesOf(plan_);
  buffers.push_back(source_);
  std::vector<Residency> uploads;
  for (const Buffer& buffer : buffers) {
    GATHERD_ASSIGN_OR_RETURN(uploads.emplace_back(),
                             device_->Upload(buffer, cancellation));
  }
  uploads_ = std::move(uploads);
  return absl::OkStatus();
}

}  // namespace gatherd
