#include "server/shared_memory/arenas.h"

#include <utility>

#include "base/status.h"

namespace gatherd {

absl::StatusOr<std::shared_ptr<Arena>> Arenas::Open() {
  GATHERD_ASSIGN_OR_RETURN(std::shared_ptr<Arena> arena, Arena::Create(quota_));
  const MutexLock lock(mutex_);
  open_[arena->id()] = arena;
  return arena;
}

void Arenas::Close(const std::string& id) {
  std::shared_ptr<Arena> closed;  // Outlives the lock.
  const MutexLock lock(mutex_);
  if (auto entry = open_.extract(id)) closed = std::move(entry.mapped());
}

absl::StatusOr<std::shared_ptr<Arena>> Arenas::Find(const std::string& id) {
  const MutexLock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end())
    return WithReason(Reason::kSharedMemoryGone,
                      absl::FailedPreconditionError("the arena has ended"));
  return found->second;
}

void Arenas::Trim(std::chrono::seconds age) {
  for (const auto& arena : All()) arena->Trim(age);
  quota_.used -= quota_.kept.FreeAbandoned();
}

int64_t Arenas::IdleBytes() {
  int64_t bytes = 0;
  for (const auto& arena : All()) bytes += arena->IdleBytes();
  return bytes;
}

std::vector<std::shared_ptr<Arena>> Arenas::All() {
  std::vector<std::shared_ptr<Arena>> arenas;
  const MutexLock lock(mutex_);
  arenas.reserve(open_.size());
  for (const auto& [id, arena] : open_) arenas.push_back(arena);
  return arenas;
}

}  // namespace gatherd
