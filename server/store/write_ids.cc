#include "server/store/write_ids.h"

#include <iterator>

#include "base/status.h"

namespace gatherd {

absl::StatusOr<bool> WriteIds::Contains(const WriteId& id,
                                        Clock::time_point now) {
  const MutexLock lock(mutex_);
  if (now >= next_sweep_) {
    next_sweep_ = now + std::chrono::minutes(1);
    absl::erase_if(writers_, [&](const auto& entry) {
      return now - entry.second.time > kKeptFor;
    });
  }
  if (const auto found = writers_.find(id.writer); found != writers_.end())
    return id.number <= found->second.number;
  GATHERD_RETURN_IF_ERROR(CheckLimit("writers in 10 minutes with this one",
                                     std::ssize(writers_) + 1, kMostWriters));
  return false;
}

void WriteIds::Add(const WriteId& id, Clock::time_point now) {
  const MutexLock lock(mutex_);
  writers_[id.writer] = {id.number, now};
}

std::vector<WriteId> WriteIds::List() const {
  std::vector<WriteId> ids;
  const MutexLock lock(mutex_);
  ids.reserve(writers_.size());
  for (const auto& [writer, last] : writers_)
    ids.push_back({writer, last.number});
  return ids;
}

}  // namespace gatherd
