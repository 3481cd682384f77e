#include "server/store/arenas.h"

#include <condition_variable>
#include <vector>

#include "base/status.h"

namespace gatherd {
namespace {

constexpr std::chrono::seconds kTrimInterval{1};
constexpr std::chrono::seconds kLongestIdle{10};

}  // namespace

Arenas::Arenas(const MemoryPool& pool, int64_t limit)
    : quota_{pool, limit}, trimmer_([this](const std::stop_token& stop) {
        std::mutex unshared;
        std::unique_lock lock(unshared);
        std::condition_variable_any sleeper;
        while (!sleeper.wait_for(lock, stop, kTrimInterval,
                                 [&] { return stop.stop_requested(); }))
          Trim(kLongestIdle);
      }) {}

absl::StatusOr<std::shared_ptr<Arena>> Arenas::Open() {
  GATHERD_ASSIGN_OR_RETURN(std::shared_ptr<Arena> arena, Arena::Create(quota_));
  const std::lock_guard lock(mutex_);
  open_[arena->id()] = arena;
  return arena;
}

void Arenas::Close(const std::string& id) {
  std::unique_lock lock(mutex_);
  const auto closed = open_.extract(id);
  lock.unlock();
}

absl::StatusOr<std::shared_ptr<Arena>> Arenas::Find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end())
    return absl::FailedPreconditionError("the arena has ended");
  return found->second;
}

void Arenas::Trim(std::chrono::seconds age) {
  std::vector<std::shared_ptr<Arena>> arenas;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, arena] : open_) arenas.push_back(arena);
  }
  for (const auto& arena : arenas) arena->Trim(age);
}

}  // namespace gatherd
