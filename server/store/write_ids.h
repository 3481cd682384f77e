#ifndef GATHERD_SERVER_STORE_WRITE_IDS_H_
#define GATHERD_SERVER_STORE_WRITE_IDS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"

namespace gatherd {

// gatherd.v1.WriteId describes it.
struct WriteId {
  std::string writer;
  uint64_t number = 0;
  uint64_t history = 0;
};

// Which writes have been applied, as each writer's highest number.
// Thread-safe.
class WriteIds {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::minutes kKeptFor{10};
  static constexpr int64_t kMostWriters = 1'000'000;

  // Fails if it could not remember one more writer.
  absl::StatusOr<bool> Contains(const WriteId& id,
                                Clock::time_point now = Clock::now());

  void Add(const WriteId& id, Clock::time_point now = Clock::now());

  std::vector<WriteId> List() const;

 private:
  struct Last {
    uint64_t number = 0;
    Clock::time_point time;
  };

  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, Last> writers_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_sweep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_STORE_WRITE_IDS_H_
