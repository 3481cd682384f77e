#ifndef GATHERD_SERVER_ASYNC_THREAD_POOL_H_
#define GATHERD_SERVER_ASYNC_THREAD_POOL_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "server/async/fair_queue.h"

namespace gatherd {

// Threads for long work, which would hold up other requests if it ran on a
// thread that polls for them or serves a device. All but one start on demand.
class ThreadPool {
 public:
  explicit ThreadPool(int cores);

  // Waits for the work in hand.
  ~ThreadPool();

  // `co_await pool.Enter()` moves the coroutine to one of the threads, until it
  // next waits. If `quick`, or on one already, it stays where it is.
  // NOLINTBEGIN(readability-identifier-naming)
  struct Awaiter {
    bool await_ready() const { return quick; }
    void await_suspend(std::coroutine_handle<> coroutine) const {
      pool->Schedule(coroutine, client);
    }
    void await_resume() const {}

    ThreadPool* pool;
    bool quick;
    ClientId client;
  };
  // NOLINTEND(readability-identifier-naming)
  Awaiter Enter(bool quick = false, ClientId client = 0);

  // The same, but from any thread, even another pool's.
  Awaiter Switch(ClientId client) { return {this, /*quick=*/false, client}; }

  void Schedule(std::coroutine_handle<> coroutine, ClientId client = 0);

  static bool OnOwnThread();

  // Whether work is waiting or running.
  bool busy() const { return unfinished_ > 0; }

 private:
  void Work();
  std::coroutine_handle<> TakeNext();  // Null once the pool is stopping.

  const size_t max_threads_;
  std::atomic<int> unfinished_ = 0;
  Mutex mutex_;
  Condition wake_;
  FairQueue<std::coroutine_handle<>> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

// A rough estimate of how long some work keeps a thread busy.
using Cost = std::chrono::microseconds;

// Of writing to fresh memory, and so also of checking indices or freeing.
constexpr Cost CostOfBytes(int64_t bytes) { return Cost(bytes >> 12); }

// One request's allowance of time on the thread that it finds itself on.
// Handing less work to the pool would slow it more than it holds up other
// requests.
class TimeSlice {
 public:
  TimeSlice(ThreadPool& pool, ClientId client) : pool_(pool), client_(client) {}

  // Awaited before work: moves to the pool if the allowance is used up.
  ThreadPool::Awaiter Spend(Cost cost) {
    left_ = std::max(left_ - cost, Cost::zero());
    return pool_.Enter(/*quick=*/left_ > Cost::zero(), client_);
  }

 private:
  ThreadPool& pool_;
  const ClientId client_;
  Cost left_{1500};
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_THREAD_POOL_H_
