#ifndef GATHERD_SERVER_STORE_ARENAS_H_
#define GATHERD_SERVER_STORE_ARENAS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/store/arena.h"

namespace gatherd {

// The open arenas. Frees their blocks once these have been idle for a while.
// Thread-safe.
class Arenas {
 public:
  // `pool` must outlive this.
  Arenas(const MemoryPool& pool, int64_t limit);

  absl::StatusOr<std::shared_ptr<Arena>> Open();

  // The blocks that its client still maps stay as they are.
  void Close(const std::string& id);

  // FAILED_PRECONDITION if it is not open.
  absl::StatusOr<std::shared_ptr<Arena>> Find(const std::string& id);

  // Frees the blocks that have been idle for at least `age`.
  void Trim(std::chrono::seconds age);

  int64_t bytes_in_use() const { return quota_.used; }

 private:
  Arena::Quota quota_;
  std::mutex mutex_;  // Guards `open_`.
  absl::flat_hash_map<std::string, std::shared_ptr<Arena>> open_;
  std::jthread trimmer_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_STORE_ARENAS_H_
