#include "client/cpp/internal/chore.h"

#include <chrono>
#include <utility>

#include "client/cpp/internal/fork.h"

namespace gatherd::internal {

Chore::Chore(std::function<void(const std::stop_token&)> work)
    : thread_([this, work = std::move(work)](const std::stop_token& stop) {
        while (Sleep(stop)) {
          const NoFork no_fork;
          work(stop);
        }
      }) {}

Chore::~Chore() {
  const NoFork::Pause pause;
  thread_.request_stop();
  Wake();
  thread_.join();
}

void Chore::Wake() {
  const MutexLock lock(mutex_);
  woken_ = true;
  wake_.NotifyOne();
}

bool Chore::Sleep(const std::stop_token& stop) {
  const auto until = Condition::Clock::now() + std::chrono::seconds(1);
  const MutexLock lock(mutex_);
  while (!woken_ && wake_.WaitUntil(mutex_, until)) {
  }
  woken_ = false;
  return !stop.stop_requested();
}

}  // namespace gatherd::internal
