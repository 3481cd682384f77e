#ifndef GATHERD_SERVER_SHARED_MEMORY_ARENAS_H_
#define GATHERD_SERVER_SHARED_MEMORY_ARENAS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "server/shared_memory/arena.h"

namespace gatherd {

// The open arenas. Thread-safe.
class Arenas {
 public:
  Arenas(const MemoryPool& pool, int64_t limit) : quota_{pool, limit} {}

  absl::StatusOr<std::shared_ptr<Arena>> Open();

  // The blocks that its client still has stay as they are, and in the budget.
  void Close(const std::string& id);

  // FAILED_PRECONDITION if it is not open.
  absl::StatusOr<std::shared_ptr<Arena>> Find(const std::string& id);

  // Frees the blocks that have been idle for at least `age`.
  void Trim(std::chrono::seconds age);

  // The size of those that it would free at age 0.
  int64_t IdleBytes();

  int64_t bytes_in_use() const { return quota_.used; }

 private:
  std::vector<std::shared_ptr<Arena>> All();

  Arena::Quota quota_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Arena>> open_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARED_MEMORY_ARENAS_H_
