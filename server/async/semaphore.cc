#include "server/async/semaphore.h"

namespace gatherd {

Task<absl::Status> Semaphore::Acquire(const std::stop_token& stop) {
  Waiter waiter(pool_);
  {
    const MutexLock lock(mutex_);
    if (free_ > 0) {
      --free_;
      co_return absl::OkStatus();
    }
    waiting_.push_back(&waiter);
  }
  const auto leave_queue = [&] {
    const MutexLock lock(mutex_);
    return std::erase(waiting_, &waiter) > 0;
  };
  co_return co_await waiter.Wait(stop, leave_queue);
}

void Semaphore::Release() {
  Waiter* next = nullptr;
  {
    const MutexLock lock(mutex_);
    if (waiting_.empty()) {
      ++free_;
      return;
    }
    next = waiting_.front();
    waiting_.pop_front();
  }
  next->WakeHere(absl::OkStatus());
}

}  // namespace gatherd
