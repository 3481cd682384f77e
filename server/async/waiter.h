#ifndef GATHERD_SERVER_ASYNC_WAITER_H_
#define GATHERD_SERVER_ASYNC_WAITER_H_

#include <atomic>
#include <coroutine>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/task.h"
#include "server/async/thread_pool.h"

namespace gatherd {

// CANCELLED once a stop has been requested.
absl::Status CheckNotStopped(const std::stop_token& stop);

// A coroutine's place in somebody's queue. Whoever takes it out of the queue
// wakes it, once, and must not touch it afterwards.
class Waiter {
 public:
  explicit Waiter(ThreadPool& pool) : pool_(pool) {}

  // Yields what it is woken with, which may have happened already. On a stop it
  // calls `leave_queue`, and yields CANCELLED if that says it was still there.
  Task<absl::Status> Wait(const std::stop_token& stop,
                          absl::FunctionRef<bool()> leave_queue);

  // The coroutine goes on in the pool, so the caller may hold locks.
  void Wake(absl::Status status);

  // The coroutine goes on inside this call, which saves waking a thread.
  void WakeHere(absl::Status status);

 private:
  struct Suspend;

  // Returns whether the coroutine is suspended, and so must be resumed.
  bool Finish(absl::Status status);

  ThreadPool& pool_;
  std::coroutine_handle<> coroutine_;
  std::atomic<bool> other_has_arrived_ = false;
  absl::Status status_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_WAITER_H_
