#ifndef GATHERD_SERVER_ASYNC_SEMAPHORE_H_
#define GATHERD_SERVER_ASYNC_SEMAPHORE_H_

#include <deque>
#include <stop_token>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "server/async/waiter.h"

namespace gatherd {

// Lets a number of coroutines in at a time, in order of arrival. Thread-safe.
class Semaphore {
 public:
  Semaphore(int places, ThreadPool& pool) : pool_(pool), free_(places) {}

  // Unless it fails, a Release must follow.
  Task<absl::Status> Acquire(const std::stop_token& stop);

  // The next coroutine goes on inside this call.
  void Release();

 private:
  ThreadPool& pool_;
  Mutex mutex_;
  int free_ ABSL_GUARDED_BY(mutex_);
  std::deque<Waiter*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_SEMAPHORE_H_
