#include "server/engine/written_tensor.h"

#include <algorithm>
#include <iterator>

#include "base/status.h"
#include "kernels/cpu/scatter.h"
#include "kernels/plan/sectors.h"
#include "server/folder/entry_file.h"

namespace gatherd {

bool WrittenTensor::TryToReserve() {
  reservation_ = resident_.data.storage()->TryToReserve();
  return reservation_ != nullptr;
}

absl::Status WrittenTensor::TakeCopy(const MemoryPool& pool) {
  Device& device = *resident_.device;
  const absl::StatusOr<Buffer> copy =
      pool.Allocate(resident_.data.size(), device.sharing());
  if (!copy.ok()) {
    return WithContext(
        "the tensor shares its bytes with another, or is in use as an index, "
        "so a write must copy it",
        copy.status());
  }
  std::ranges::copy(resident_.data.bytes().bytes(), copy->data());
  resident_.data = Storage::Create(*copy, device);
  resident_.claim = resident_.data.storage()->Claim();
  TryToReserve();
  return absl::OkStatus();
}

absl::StatusOr<folder::FinishedSectors> WrittenTensor::Finish(
    const MemoryPool& pool) {
  GATHERD_ASSIGN_OR_RETURN(const Buffer packed,
                           pool.Allocate(std::ssize(sectors()) * kSectorBytes));
  PackSectors(resident_.data.bytes().bytes(), sectors(), packed.data());
  const uint64_t before = folder::Checksum(packed.data(), sectors());
  for (const Scatter* scatter : scatters_)
    cpu::Apply(*scatter, packed.bytes(), sectors());
  finished_ = packed;
  return folder::FinishedSectors{
      resident_.key.text, sectors(), packed,
      folder::Checksum(packed.data(), sectors()) - before};
}

Resident WrittenTensor::Next(uint64_t history) {
  resident_.data = resident_.data.At(std::make_shared<Generation>());
  resident_.from_file = false;
  resident_.written_in = history;
  return resident_;
}

void WrittenTensor::Apply(BeforeImages& before_images) {
  const std::shared_ptr<Storage>& storage = resident_.data.storage();
  before_images.Keep(storage, storage->Begin(resident_.data.generation()),
                     [&] { return sectors(); });
  const std::span<std::byte> bytes = storage->bytes().bytes();
  if (finished_) {
    UnpackSectors(finished_->data(), sectors(), bytes);
  } else {
    for (const Scatter* scatter : scatters_) cpu::Apply(*scatter, bytes);
  }
  for (const auto& copy : storage->copies()) copy->MarkChanged(sectors());
}

std::span<const int64_t> WrittenTensor::sectors() {
  if (!sectors_) {
    SectorSet touched;
    for (const Scatter* scatter : scatters_) touched.Add(scatter->where);
    sectors_ = touched.Take();
  }
  return *sectors_;
}

}  // namespace gatherd
