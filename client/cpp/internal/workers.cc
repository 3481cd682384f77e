#include "client/cpp/internal/workers.h"

#include <atomic>
#include <thread>
#include <utility>

namespace gatherd::internal {
namespace {

constexpr int kMaxThreads = 8;

}  // namespace

class Workers::Task {
 public:
  Task(std::function<void()> work, const std::stop_token& stop)
      : work_(std::move(work)), on_stop_(stop, [this] { RunOnce(); }) {}

  void RunOnce() {
    if (!taken_.exchange(true)) std::exchange(work_, nullptr)();
  }

 private:
  std::function<void()> work_;
  std::atomic<bool> taken_ = false;
  const std::stop_callback<std::function<void()>> on_stop_;
};

void Workers::Submit(std::function<void()> task, const std::stop_token& stop) {
  auto entry = std::make_shared<Task>(std::move(task), stop);
  const MutexLock lock(mutex_);
  waiting_.push_back(std::move(entry));
  if (threads_ == kMaxThreads) return;
  ++threads_;
  std::thread(&Workers::Work, shared_from_this()).detach();
}

void Workers::Work() {
  while (const std::shared_ptr<Task> task = TakeNext()) task->RunOnce();
}

std::shared_ptr<Workers::Task> Workers::TakeNext() {
  const MutexLock lock(mutex_);
  if (waiting_.empty()) {
    --threads_;
    return nullptr;
  }
  std::shared_ptr<Task> task = std::move(waiting_.front());
  waiting_.pop_front();
  return task;
}

}  // namespace gatherd::internal
