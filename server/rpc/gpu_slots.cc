#include "server/rpc/gpu_slots.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/shared_memory.h"

namespace gatherd {

absl::StatusOr<GpuSlots> GpuSlots::Open(const v1::GpuUse& use, Arena& arena,
                                        const DeviceSet& devices) {
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("offers", use.offers_size(), wire::kMaxGpuOffers));
  GATHERD_ASSIGN_OR_RETURN(Device* const device,
                           devices.Find(use.device(), &devices.cpu()));
  if (device->is_local())
    return absl::InvalidArgumentError("gpu.device must name a GPU");
  GpuSlots slots(use, arena, *device);
  if (!use.has_inputs()) return slots;
  GATHERD_ASSIGN_OR_RETURN(slots.inputs_, slots.Find(use.inputs()));
  if (slots.inputs_) return slots;
  return WithReason(
      Reason::kSharedMemoryGone,
      absl::FailedPreconditionError(absl::StrCat(
          "the arena does not have GPU block ", use.inputs().block())));
}

absl::StatusOr<std::optional<std::pair<int, DeviceSlot>>> GpuSlots::ChooseOffer(
    int64_t size) const {
  for (int n = 0; n < use_->offers_size(); ++n) {
    if (!wire::SuitsGpuSlot(size, use_->offers(n).size())) continue;
    GATHERD_ASSIGN_OR_RETURN(std::optional<DeviceSlot> slot,
                             Find(use_->offers(n)));
    if (slot) return std::pair(n, *std::move(slot));
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<DeviceSlot>> GpuSlots::Find(
    const v1::GpuSlot& slot) const {
  std::optional<Snapshot> block = arena_->FindGpuBlock(slot.block(), *device_);
  if (!block) return std::nullopt;
  const int64_t size = block->bytes().size();
  if (slot.offset() < 0 || slot.offset() % wire::kBlockAlignment != 0 ||
      slot.size() < 0 || slot.size() > size - slot.offset()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a GPU slot has ", slot.size(), " bytes from ", slot.offset(),
        ", but must start on a multiple of ", wire::kBlockAlignment,
        " and lie within its block of ", size));
  }
  return DeviceSlot{device_, *std::move(block), slot.offset(), slot.size()};
}

}  // namespace gatherd
