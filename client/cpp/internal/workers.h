#ifndef GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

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

  std::mutex mutex_;  // Guards all below.
  std::deque<std::shared_ptr<Task>> waiting_;
  int threads_ = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_WORKERS_H_
