#ifndef GATHERD_SERVER_ENGINE_VALUE_H_
#define GATHERD_SERVER_ENGINE_VALUE_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/tensor.h"
#include "server/devices/device.h"

namespace gatherd {

// An input or a step's result: a plan over some buffer, and where to run it.
// Nothing is computed until someone asks.
class Value {
 public:
  Value() = default;

  // `residency` is what keeps a resident tensor on its device.
  Value(const Tensor& tensor, Device* device, Residency residency = nullptr);

  // The result of `plan`, which was composed onto this value's own.
  Value Then(Plan plan, Device* device) const;

  const Plan& plan() const { return plan_; }
  Device* device() const { return device_; }

  // Whether the elements exist in host memory, as tensor().
  bool computed() const {
    return plan_.IsIdentity() && plan_.type.byte_size() == source_.size();
  }
  Tensor tensor() const { return {plan_.type, source_}; }

  // Writes a range of the elements to `destination`.
  absl::Status Read(Range range, std::byte* destination,
                    const Cancellation& cancellation);

  // Needs a plan that is not empty.
  absl::StatusOr<std::string> NameKernel(const Cancellation& cancellation);

  // Makes computed() true.
  absl::Status Compute(const MemoryPool& pool,
                       const Cancellation& cancellation);

 private:
  absl::Status UploadOnce(const Cancellation& cancellation);

  Plan plan_;
  Buffer source_;
  Device* device_ = nullptr;
  Residency resident_;
  std::vector<Residency> uploads_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_VALUE_H_
