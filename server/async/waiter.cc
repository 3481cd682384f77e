#include "server/async/waiter.h"

#include <utility>

namespace gatherd {

absl::Status CheckNotStopped(const std::stop_token& stop) {
  return stop.stop_requested()
             ? absl::CancelledError("the request was cancelled")
             : absl::OkStatus();
}

struct Waiter::Suspend : std::suspend_always {
  explicit Suspend(Waiter* waiter) : waiter(waiter) {}

  // NOLINTNEXTLINE(readability-identifier-naming)
  bool await_suspend(std::coroutine_handle<> coroutine) const {
    waiter->coroutine_ = coroutine;
    return !waiter->other_has_arrived_.exchange(true);
  }

  Waiter* waiter;
};

Task<absl::Status> Waiter::Wait(const std::stop_token& stop,
                                absl::FunctionRef<bool()> leave_queue) {
  const std::stop_callback on_stop(stop, [&] {
    if (leave_queue()) Wake(CheckNotStopped(stop));
  });
  co_await Suspend(this);
  co_return std::move(status_);
}

void Waiter::Wake(absl::Status status) {
  if (Finish(std::move(status))) pool_.Schedule(coroutine_);
}

void Waiter::WakeHere(absl::Status status) {
  if (Finish(std::move(status))) coroutine_.resume();
}

bool Waiter::Finish(absl::Status status) {
  status_ = std::move(status);
  return other_has_arrived_.exchange(true);
}

}  // namespace gatherd
