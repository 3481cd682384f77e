#include "server/shared_memory/gpu_blocks.h"

#include <algorithm>
#include <utility>

#include "base/descriptor_limit.h"

namespace gatherd {

void GpuBlocks::Add(uint64_t id, int64_t size, UniqueFd fd) {
  // More than any device has, and little enough for the planner's sums.
  constexpr int64_t kLargest = int64_t{1} << 40;
  if (size <= 0 || size > kLargest || !fd.valid() ||
      IsReservedDescriptor(fd.get()) ||
      std::ranges::contains(entries_, id, &Entry::id))
    return;
  entries_.push_front({id, size, std::move(fd)});
  if (entries_.size() > kMaxBlocks) entries_.pop_back();
}

void GpuBlocks::Forget(uint64_t id) {
  entries_.remove_if([id](const Entry& entry) { return entry.id == id; });
}

std::optional<Snapshot> GpuBlocks::Find(uint64_t id, Device& device) {
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end()) return std::nullopt;
  if (entry->device == nullptr) {
    entry->device = &device;
    entry->block = Storage::Create(entry->size, std::move(entry->fd), device);
  }
  if (entry->device != &device) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, entry);
  return entry->block;
}

}  // namespace gatherd
