#include "client/cpp/internal/reactor.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace gatherd::internal {
namespace {

// A kick, a write and a read. What takes more is a bulk transfer.
constexpr int kPollsThatMaySpin = 3;

// How long the thread waits for further calls before it ends.
constexpr std::chrono::milliseconds kLinger{500};

thread_local bool is_reactors_thread = false;

}  // namespace

bool Reactor::OnOwnThread() { return is_reactors_thread; }

Task<absl::Status> Reactor::Await(Waiter& waiter, Patience& patience,
                                  Clock::time_point until) {
  const auto interrupt = [&] {
    const NoFork no_fork;
    if (inherited()) return;
    const MutexLock lock(mutex_);
    waiter.interrupted_ = true;
    Wake(waiter);
  };
  std::optional<std::stop_callback<decltype(interrupt)>> on_stop;
  if (patience.stop().stop_possible())
    on_stop.emplace(patience.stop(), interrupt);
  const absl::Cleanup unwatch = [&] {
    if (!on_stop) return;
    const NoFork::Pause pause;  // The callback may be waiting behind a fork.
    on_stop.reset();
  };
  while (true) {
    const Clock::time_point wake =
        std::min(until, waiter.dormant_ && !patience.blocks()
                            ? patience.deadline().value_or(until)
                            : patience.NextCheck());
    if (patience.blocks()) {
      if (Block(waiter, wake)) break;
    } else {
      co_await Suspension{{}, *this, waiter, wake};
      if (waiter.finished_when_woken_) break;
    }
    GATHERD_CO_RETURN_IF_ERROR(patience.Check());
    if (Clock::now() >= until) break;
  }
  co_return absl::OkStatus();
}

void Reactor::InterruptAll() {
  const MutexLock lock(mutex_);
  while (!suspended_.empty()) Wake(*suspended_.begin()->second);
  for (Waiter* const waiter : blocked_) {
    waiter->interrupted_ = true;
    Wake(*waiter);
  }
}

void Reactor::CatchUp(Clock::time_point until) {
  const MutexLock lock(mutex_);
  const Waiter nobody;
  while (!polling_ && Poll(&nobody, orphans_.empty() ? Clock::now() : until,
                           /*may_spin=*/false)) {
  }
  // Another thread that polls is seeing to them.
  while (polling_ && !orphans_.empty() &&
         orphans_gone_.WaitUntil(mutex_, until)) {
  }
  HandPollingOver();
}

void Reactor::Finish(Waiter& waiter) {
  mutex_.AssumeHeld();
  waiter.finished_ = true;
  Wake(waiter);
}

void Reactor::Adopt(std::unique_ptr<Orphan> orphan) {
  mutex_.AssumeHeld();
  if (orphan->Settle()) return;
  orphans_.push_back(std::move(orphan));
  RouseThread();
}

void Reactor::Defer(Errand& errand) {
  mutex_.AssumeHeld();
  deferred_.push_back(&errand);
  RouseThread();
}

bool Reactor::Block(Waiter& waiter, Clock::time_point until) {
  const MutexLock lock(mutex_);
  blocked_.push_back(&waiter);
  for (int polls = 0;
       !waiter.finished_ && !waiter.interrupted_ && Clock::now() < until;) {
    if (polling_) {
      waiter.wake_.WaitUntil(mutex_, until);
    } else {
      Poll(&waiter, until, /*may_spin=*/++polls < kPollsThatMaySpin);
    }
  }
  std::erase(blocked_, &waiter);
  waiter.interrupted_ = false;
  HandPollingOver();
  return waiter.finished_;
}

bool Reactor::Suspend(Waiter& waiter, Clock::time_point until,
                      std::coroutine_handle<> coroutine) {
  const MutexLock lock(mutex_);
  waiter.finished_when_woken_ = waiter.finished_;
  if (waiter.finished_ || std::exchange(waiter.interrupted_, false))
    return false;
  waiter.coroutine_ = coroutine;
  waiter.timer_ = suspended_.emplace_hint(suspended_.end(), until, &waiter);
  if (waiter.timer_ == suspended_.begin()) RouseThread();
  return true;
}

void Reactor::Wake(Waiter& waiter) {
  if (waiter.coroutine_) {
    suspended_.erase(waiter.timer_);
    waiter.finished_when_woken_ = waiter.finished_;
    waiter.interrupted_ = false;
    ready_.push_back(std::exchange(waiter.coroutine_, nullptr));
    if (ready_.size() == 1) RouseThread();
  } else if (polling_ && polling_for_ == &waiter) {
    medium_->Interrupt();
  } else {
    waiter.wake_.NotifyOne();
  }
}

bool Reactor::Poll(const Waiter* poller, Clock::time_point until,
                   bool may_spin) {
  CompleteDeferred();
  polling_ = true;
  polling_for_ = poller;
  medium_->PrepareToWait();
  mutex_.Unlock();
  const bool found = medium_->Wait(until, may_spin);
  mutex_.Lock();
  polling_ = false;
  medium_->Dispatch();
  const auto gone = std::erase_if(
      orphans_, [](const auto& orphan) { return orphan->Settle(); });
  if (gone > 0 && orphans_.empty()) orphans_gone_.NotifyAll();
  return found;
}

void Reactor::CompleteDeferred() {
  for (Errand* const errand : deferred_) errand->RunErrand();
  deferred_.clear();
}

void Reactor::HandPollingOver() {
  if (polling_) return;
  if (!blocked_.empty()) {
    blocked_.back()->wake_.NotifyOne();
  } else if (HasWorkForThread()) {
    thread_wake_.NotifyOne();
  }
}

void Reactor::RouseThread() {
  if (!std::exchange(has_thread_, true)) {
    std::thread([self = shared_from_this()]() mutable {
      const NoFork no_fork;
      std::exchange(self, nullptr)->RunThread();
    }).detach();
  } else if (polling_ && polling_for_ == nullptr) {
    medium_->Interrupt();
  } else {
    thread_wake_.NotifyOne();
  }
}

void Reactor::RunThread() {
  is_reactors_thread = true;
  Clock::time_point idle_end = Clock::now() + kLinger;
  for (std::vector<std::coroutine_handle<>> ready; TakeReady(ready, idle_end);
       ready.clear()) {
    for (const std::coroutine_handle<> coroutine : ready) coroutine.resume();
    if (!ready.empty()) idle_end = Clock::now() + kLinger;
    const NoFork::Pause lets_a_fork_in;
  }
}

bool Reactor::HasWorkForThread() const {
  return !suspended_.empty() || !orphans_.empty() || !deferred_.empty();
}

bool Reactor::TakeReady(std::vector<std::coroutine_handle<>>& ready,
                        Clock::time_point idle_end) {
  const MutexLock lock(mutex_);
  const Clock::time_point look_up = Clock::now() + kPollInterval;
  for (int polls = 0;;) {
    CompleteDeferred();
    const Clock::time_point now = Clock::now();
    while (!suspended_.empty() && suspended_.begin()->first <= now)
      Wake(*suspended_.begin()->second);
    if (now >= look_up) break;
    if (!ready_.empty()) {
      // Answers that have come meanwhile join these, so that the calls which
      // follow from them leave together.
      const bool looks =
          ready_.size() < std::min(suspended_.size(), medium_->good_batch()) &&
          !polling_;
      if (looks && Poll(nullptr, now, /*may_spin=*/false)) continue;
      break;
    }
    if (!HasWorkForThread() && now >= idle_end) return has_thread_ = false;
    const Clock::time_point until =
        suspended_.empty() ? look_up
                           : std::min(look_up, suspended_.begin()->first);
    if (HasWorkForThread() && !polling_ && blocked_.empty()) {
      Poll(nullptr, until, /*may_spin=*/++polls <= kPollsThatMaySpin);
    } else {
      HandPollingOver();
      thread_wake_.WaitUntil(mutex_, until);
    }
  }
  HandPollingOver();
  ready.swap(ready_);
  return true;
}

}  // namespace gatherd::internal
