#include "server/rpc/thread_pool.h"

#include <system_error>

#include "server/log/log.h"

namespace gatherd {
namespace {

thread_local bool is_pool_thread = false;

}  // namespace

ThreadPool::ThreadPool() { threads_.emplace_back(&ThreadPool::Work, this); }

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

ThreadPool::Awaiter ThreadPool::Enter(bool quick) {
  return {this, quick || is_pool_thread};
}

void ThreadPool::Schedule(std::coroutine_handle<> coroutine) {
  ++unfinished_;
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(coroutine);
    try {
      if (queue_.size() > idle_ && threads_.size() < kMaxThreads)
        threads_.emplace_back(&ThreadPool::Work, this);
    } catch (const std::system_error& error) {
      Log(LogLevel::kWarn, "a request waits because no thread can be started",
          {{"error", error.what()}});
    }
  }
  wake_.notify_one();
}

void ThreadPool::Work() {
  is_pool_thread = true;
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    --idle_;
    if (queue_.empty()) return;
    const std::coroutine_handle<> coroutine = queue_.front();
    queue_.pop_front();
    lock.unlock();
    coroutine.resume();
    --unfinished_;
    lock.lock();
  }
}

}  // namespace gatherd
