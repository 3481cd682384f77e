#include "server/devices/before_images.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <ranges>

#include "kernels/plan/sectors.h"

namespace gatherd {

namespace {

// With its entry in the map.
constexpr int64_t kBytesPerImage = kSectorBytes + 32;

}  // namespace

void BeforeImages::Keep(const std::shared_ptr<Storage>& storage,
                        std::weak_ptr<Generation> ended,
                        absl::FunctionRef<std::span<const int64_t>()> sectors) {
  outdated_.push_back({storage, std::move(ended)});
  const std::shared_ptr<Generation> last = Chain(*storage);
  if (last == nullptr) return;
  std::vector<int64_t> missing;
  std::ranges::copy_if(
      sectors(), std::back_inserter(missing),
      [&](int64_t sector) { return !last->images_.contains(sector); });
  // Unless all the room would do, other tensors' readers need not give way.
  const bool could_fit =
      2 * std::ssize(missing) * kBytesPerImage <=
      pool_.limit_bytes() - pool_.bytes_in_use() + HeldBytes();
  while (!missing.empty() && !last->lost_) {
    if (std::byte* const images = AddImages(*last, missing)) {
      PackSectors(storage->bytes().bytes(), missing, images);
      return;
    }
    LoseOldest(could_fit ? nullptr : storage.get());
  }
}

std::shared_ptr<Generation> BeforeImages::Chain(const Storage& storage) {
  std::shared_ptr<Generation> last;
  for (const Outdated& each : outdated_) {
    if (each.storage.lock().get() != &storage) continue;
    const std::shared_ptr<Generation> generation = each.generation.lock();
    if (generation == nullptr) continue;
    // Readers only ever leave, so a count that is out of date errs on the safe
    // side.
    const bool chained = last != nullptr && last->next_ == generation;
    const bool has_readers = generation.use_count() > (chained ? 2 : 1);
    if (!has_readers && (!chained || TryToFold(*generation, *last))) continue;
    if (last != nullptr) last->next_ = generation;
    last = generation;
  }
  std::erase_if(outdated_,
                [](const Outdated& each) { return each.generation.expired(); });
  return last;
}

// It copies, so that a slow reader holds each sector once, however often that
// is written to.
bool BeforeImages::TryToFold(const Generation& later, Generation& earlier) {
  std::vector<int64_t> missing;
  std::ranges::copy_if(
      std::views::keys(later.images_), std::back_inserter(missing),
      [&](int64_t sector) { return !earlier.images_.contains(sector); });
  if (!missing.empty()) {
    std::byte* image = AddImages(earlier, missing);
    if (image == nullptr) return false;
    for (const int64_t sector : missing)
      image = std::copy_n(later.images_.at(sector), kSectorBytes, image);
  }
  earlier.next_ = later.next_;
  return true;
}

std::byte* BeforeImages::AddImages(Generation& generation,
                                   std::span<const int64_t> sectors) {
  const int64_t size = std::ssize(sectors) * kBytesPerImage;
  if (HeldBytes() + size > pool_.limit_bytes() - pool_.bytes_in_use() - size)
    return nullptr;
  const absl::StatusOr<Buffer> memory = pool_.Allocate(size);
  if (!memory.ok()) return nullptr;
  generation.memory_.push_back(*memory);
  for (const std::byte* image = memory->data(); const int64_t sector : sectors)
    generation.images_.emplace(sector,
                               std::exchange(image, image + kSectorBytes));
  return memory->data();
}

int64_t BeforeImages::HeldBytes() const {
  int64_t images = 0;
  for (const Outdated& each : outdated_) {
    if (const auto generation = each.generation.lock())
      images += std::ssize(generation->images_);
  }
  return images * kBytesPerImage;
}

void BeforeImages::LoseOldest(const Storage* of) {
  const auto entry = std::ranges::find_if(outdated_, [&](const Outdated& each) {
    return of == nullptr || each.storage.lock().get() == of;
  });
  const std::shared_ptr<Storage> storage = entry->storage.lock();
  const std::shared_ptr<Generation> oldest = entry->generation.lock();
  outdated_.erase(entry);
  if (storage == nullptr || oldest == nullptr) return;
  // If the gate has a writer, that is this thread.
  std::unique_lock lock(storage->gate(), std::defer_lock);
  if (!storage->gate().has_writer()) lock.lock();
  oldest->lost_ = true;
  oldest->images_ = {};
  oldest->memory_.clear();
  oldest->next_.reset();
}

}  // namespace gatherd
