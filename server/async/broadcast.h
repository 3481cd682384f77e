#ifndef GATHERD_SERVER_ASYNC_BROADCAST_H_
#define GATHERD_SERVER_ASYNC_BROADCAST_H_

#include <cstdint>
#include <stop_token>

#include "absl/container/flat_hash_set.h"
#include "base/mutex.h"
#include "server/async/waiter.h"

namespace gatherd {

// Tells any number of coroutines that something has changed. Thread-safe.
class Broadcast {
 public:
  explicit Broadcast(ThreadPool& pool) : pool_(pool) {}

  // Read this before looking at what may change.
  int64_t changes() const;

  // Waits until there have been more changes than `seen`.
  Task<absl::Status> AwaitChange(int64_t seen, const std::stop_token& stop);

  void Announce();

 private:
  // Returns false if there is no need to wait.
  bool Enqueue(Waiter& waiter, int64_t seen);

  ThreadPool& pool_;
  mutable Mutex mutex_;
  int64_t changes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_set<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_BROADCAST_H_
