#ifndef GATHERD_CLIENT_CPP_INTERNAL_CHORE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CHORE_H_

#include <functional>
#include <stop_token>
#include <thread>

#include "base/mutex.h"

namespace gatherd::internal {

// Does some housekeeping once a second, and when it is woken, on a thread of
// its own. A forked child must neither use nor destroy its parent's.
class Chore {
 public:
  // `work` runs under a NoFork, and should end soon after a stop.
  explicit Chore(std::function<void(const std::stop_token&)> work);

  // Lets a fork in while it waits for the thread, so hold no lock.
  ~Chore();

  void Wake();

 private:
  bool Sleep(const std::stop_token& stop);  // False if it is time to stop.

  Mutex mutex_;
  Condition wake_;
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CHORE_H_
