#ifndef GATHERD_SERVER_ENGINE_VALUE_H_
#define GATHERD_SERVER_ENGINE_VALUE_H_

#include <span>
#include <utility>

#include "absl/status/status.h"
#include "base/task.h"
#include "kernels/tensor/tensor.h"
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

  // A tensor at the start of a client's slot. Like any that was sent, it counts
  // as living on the `cpu`.
  static Value InSlot(TensorType type, const DeviceSlot& slot, Device& cpu);

  // The result of `plan`, which was composed onto this value's own by a step
  // that read `indices` and is to run on `device`. Only the CPU reads a file
  // or the shards, so there the device just becomes the result's home.
  Value Then(Plan plan, std::span<const Value* const> indices,
             Device& device) const;

  const Pass& pass() const { return pass_; }
  const Plan& plan() const { return pass_.plan; }
  const TensorType& type() const { return pass_.plan.type; }
  Device& device() const { return *pass_.device; }

  // Where steps on it run, and where it is stored, unless they say otherwise.
  Device& home() const { return home_ != nullptr ? *home_ : device(); }

  // Whether the elements exist as tensor(). Its bytes may be absent.
  bool computed() const {
    return plan().IsIdentity() && type().byte_size() == pass_.source.size();
  }

  // Whether they are in the host's memory, which a file's are not.
  bool on_host() const {
    return computed() && !storage().bytes().absent() &&
           !storage().outside_memory();
  }

  // What its pass reads.
  const Storage& storage() const { return *pass_.source.storage(); }

  // Whether they are on the host, and stay as they are for as long as needed.
  bool frozen() const {
    return on_host() && pass_.source.generation() == nullptr;
  }
  Tensor tensor() const { return {type(), pass_.source.bytes()}; }
  IndexBound* index_bound() const { return pass_.source.index_bound(); }

  // Makes on_host() true.
  Task<absl::Status> Compute(const MemoryPool& pool, TimeSlice& slice,
                             const Requester& requester);

  // Makes frozen() true. It copies a resident only if a write has come first.
  Task<absl::Status> Freeze(const MemoryPool& pool, TimeSlice& slice,
                            const Requester& requester);

  // Makes computed() true, and spares the host a copy where it can.
  Task<absl::Status> ComputeWhereItIs(const MemoryPool& pool, TimeSlice& slice,
                                      const Requester& requester);

  // Gives a copy of an int32 or int64 index that its device, which is not
  // local, has found to lie in [0, limit). Or else OUT_OF_RANGE.
  Task<absl::StatusOr<Value>> CheckedOnDevice(int64_t limit,
                                              const Requester& requester) const;

 private:
  // For bags that are all empty, which may be those of a table with no bytes.
  static Value Zeros(TensorType type, Device& device);

  Task<absl::Status> CopyToHost(const MemoryPool& pool, TimeSlice& slice,
                                const Requester& requester);
  Recipe ToRecipe() const;
  Task<absl::StatusOr<Value>> Follow(Recipe recipe,
                                     const Requester& requester) const;

  Pass pass_;
  Device* home_ = nullptr;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_VALUE_H_
