// Reads a request's GpuUse.

#ifndef GATHERD_SERVER_RPC_GPU_SLOTS_H_
#define GATHERD_SERVER_RPC_GPU_SLOTS_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/devices/device_set.h"
#include "server/shared_memory/arena.h"

namespace gatherd {

// The client's GPU memory that one request may use.
class GpuSlots {
 public:
  // The arguments must outlive it.
  static absl::StatusOr<GpuSlots> Open(const v1::GpuUse& use, Arena& arena,
                                       const DeviceSet& devices);

  const std::optional<DeviceSlot>& inputs() const { return inputs_; }
  bool takes_results() const { return use_->takes_results(); }

  // The first offer that suits results of `size` bytes, with its number.
  absl::StatusOr<std::optional<std::pair<int, DeviceSlot>>> ChooseOffer(
      int64_t size) const;

 private:
  GpuSlots(const v1::GpuUse& use, Arena& arena, Device& device)
      : use_(&use), arena_(&arena), device_(&device) {}

  // Nothing if the arena does not have the block.
  absl::StatusOr<std::optional<DeviceSlot>> Find(const v1::GpuSlot& slot) const;

  const v1::GpuUse* use_;
  Arena* arena_;
  Device* device_;
  std::optional<DeviceSlot> inputs_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_GPU_SLOTS_H_
