#ifndef GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_

#include <deque>
#include <functional>
#include <memory>
#include <stop_token>

#include "base/mutex.h"

namespace gatherd::internal {

// Runs tasks in order on a few threads, which exist only while there is work.
// Thread-safe.
class Workers : public std::enable_shared_from_this<Workers> {
 public:
  // If a stop is requested while `task` still waits, the requesting thread
  // runs it.
  void Submit(std::function<void()> task, const std::stop_token& stop);

 private:
  class Task;

  void Work();
  std::shared_ptr<Task> TakeNext();  // Null if the thread is to end.

  Mutex mutex_;
  std::deque<std::shared_ptr<Task>> waiting_ ABSL_GUARDED_BY(mutex_);
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_
