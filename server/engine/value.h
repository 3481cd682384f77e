#ifndef GATHERD_SERVER_ENGINE_VALUE_H_
#define GATHERD_SERVER_ENGINE_VALUE_H_

#include <span>
#include <stop_token>
#include <utility>

#include "absl/status/status.h"
#include "kernels/tensor/tensor.h"
#include "server/async/task.h"
#include "server/devices/pass.h"

namespace gatherd {

// An input or a step's result, as the pass that would compute it. Nothing is
// computed until someone asks.
class Value {
 public:
  Value() = default;

  // A tensor that exists, and is pinned for `device`.
  Value(TensorType type, Snapshot data, Device& device)
      : pass_{&device, Plan::Identity(std::move(type)), std::move(data)} {}
  Value(const Tensor& tensor, Device& device)
      : Value(tensor.type, Storage::Create(tensor.buffer, device), device) {}

  // The result of `plan`, which was composed onto this value's own by a step
  // that read `indices`.
  Value Then(Plan plan, std::span<const Value* const> indices,
             Device& device) const;

  const Pass& pass() const { return pass_; }
  const Plan& plan() const { return pass_.plan; }
  const TensorType& type() const { return pass_.plan.type; }
  Device& device() const { return *pass_.device; }

  // Whether the elements exist in host memory, as tensor().
  bool computed() const {
    return plan().IsIdentity() &&
           type().byte_size() == pass_.source.bytes().size();
  }
  Tensor tensor() const { return {type(), pass_.source.bytes()}; }
  IndexBound* index_bound() const { return pass_.source.index_bound(); }

  // Makes computed() true.
  Task<absl::Status> Compute(const MemoryPool& pool, TimeSlice& slice,
                             const std::stop_token& stop);

 private:
  Pass pass_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_VALUE_H_
