#include "server/async/thread_pool.h"

#include <system_error>

#include "server/log/log.h"

namespace gatherd {
namespace {

thread_local bool is_pool_thread = false;

}  // namespace

// Several for each core, so that short work does not queue behind long.
ThreadPool::ThreadPool(int cores) : max_threads_(4 * cores) {
  threads_.emplace_back(&ThreadPool::Work, this);
}

ThreadPool::~ThreadPool() {
  std::vector<std::jthread> joined;
  const MutexLock lock(mutex_);
  stopping_ = true;
  joined.swap(threads_);
  wake_.NotifyAll();
}

ThreadPool::Awaiter ThreadPool::Enter(bool quick, ClientId client) {
  return {this, quick || is_pool_thread, client};
}

bool ThreadPool::OnOwnThread() { return is_pool_thread; }

void ThreadPool::Schedule(std::coroutine_handle<> coroutine, ClientId client) {
  ++unfinished_;
  {
    const MutexLock lock(mutex_);
    queue_.Push(client, coroutine);
    try {
      if (queue_.size() > idle_ && threads_.size() < max_threads_)
        threads_.emplace_back(&ThreadPool::Work, this);
    } catch (const std::system_error& error) {
      Log(LogLevel::kWarn, "a request waits because no thread can be started",
          {{"error", error.what()}});
    }
  }
  wake_.NotifyOne();
}

void ThreadPool::Work() {
  is_pool_thread = true;
  while (const std::coroutine_handle<> coroutine = TakeNext()) {
    coroutine.resume();
    --unfinished_;
  }
}

std::coroutine_handle<> ThreadPool::TakeNext() {
  const MutexLock lock(mutex_);
  ++idle_;
  while (!stopping_ && queue_.empty()) wake_.Wait(mutex_);
  --idle_;
  return queue_.empty() ? nullptr : queue_.Pop();
}

}  // namespace gatherd
