#include "server/async/broadcast.h"

namespace gatherd {

int64_t Broadcast::changes() const {
  const MutexLock lock(mutex_);
  return changes_;
}

Task<absl::Status> Broadcast::AwaitChange(int64_t seen,
                                          const std::stop_token& stop) {
  Waiter waiter(pool_);
  if (!Enqueue(waiter, seen)) co_return CheckNotStopped(stop);
  const auto leave_queue = [&] {
    const MutexLock lock(mutex_);
    return waiters_.erase(&waiter) > 0;
  };
  co_return co_await waiter.Wait(stop, leave_queue);
}

void Broadcast::Announce() {
  const MutexLock lock(mutex_);
  ++changes_;
  for (Waiter* waiter : waiters_) waiter->Wake(absl::OkStatus());
  waiters_.clear();
}

bool Broadcast::Enqueue(Waiter& waiter, int64_t seen) {
  const MutexLock lock(mutex_);
  return changes_ == seen && waiters_.insert(&waiter).second;
}

}  // namespace gatherd
