#ifndef GATHERD_SERVER_RPC_THREAD_POOL_H_
#define GATHERD_SERVER_RPC_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <coroutine>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace gatherd {

// Threads for work that is long or may block, which would hold up every other
// call if it ran on a completion queue's thread. All but one start on demand.
class ThreadPool {
 public:
  ThreadPool();

  // Waits for the work in hand.
  ~ThreadPool();

  // `co_await pool.Enter()` moves the coroutine to one of the threads, until it
  // next waits for gRPC. If `quick`, or on one already, it stays where it is.
  // NOLINTBEGIN(readability-identifier-naming)
  struct Awaiter {
    bool await_ready() const { return quick; }
    void await_suspend(std::coroutine_handle<> coroutine) const {
      pool->Schedule(coroutine);
    }
    void await_resume() const {}

    ThreadPool* pool;
    bool quick;
  };
  // NOLINTEND(readability-identifier-naming)
  Awaiter Enter(bool quick = false);

  // Whether work is waiting or running.
  bool busy() const { return unfinished_ > 0; }

 private:
  static constexpr size_t kMaxThreads = 256;

  void Schedule(std::coroutine_handle<> coroutine);
  void Work();

  std::atomic<int> unfinished_ = 0;
  std::mutex mutex_;  // Guards all below.
  std::condition_variable wake_;
  std::deque<std::coroutine_handle<>> queue_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool stopping_ = false;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_THREAD_POOL_H_
