#ifndef GATHERD_SERVER_ASYNC_PERIODIC_H_
#define GATHERD_SERVER_ASYNC_PERIODIC_H_

#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "base/mutex.h"

namespace gatherd {

// Does some housekeeping at intervals, on a thread of its own.
class Periodic {
 public:
  Periodic(Condition::Clock::duration interval, std::function<void()> work)
      : thread_([this, interval, work = std::move(work)] {
          while (SleepUntil(Condition::Clock::now() + interval)) work();
        }) {}

  ~Periodic() {
    const MutexLock lock(mutex_);
    stopping_ = true;
    stop_.NotifyOne();
  }

 private:
  // Returns false if it is time to stop.
  bool SleepUntil(Condition::Clock::time_point time) {
    const MutexLock lock(mutex_);
    while (!stopping_) {
      if (!stop_.WaitUntil(mutex_, time)) return true;
    }
    return false;
  }

  Mutex mutex_;
  Condition stop_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_PERIODIC_H_
