#include "client/cli/load/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <deque>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "client/cli/load/interrupt.h"

namespace gatherd::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kWatchPeriod{100};

Clock::duration ToDuration(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

class Driver {
 public:
  Driver(std::span<const Client> clients, const Workload& workload,
         const Pace& pace, double seconds)
      : workload_(workload), pace_(pace), end_(start_ + ToDuration(seconds)) {
    for (int n = 0; n < pace.concurrency; ++n)
      idle_.push_back(&senders_.emplace_back(clients[n % clients.size()]));
  }

  Stage Run(const std::function<void(const Stage&)>& watch) {
    std::jthread pacer(&Driver::KeepPace, this);
    while (SleepUntil(std::min(Clock::now() + kWatchPeriod, end_.load()))) {
      if (Interrupted()) end_ = Clock::now();
      if (watch) watch(Snapshot());
    }
    pacer.join();
    AwaitAllIdle();
    if (pace_.rate) CountUnsent(*pace_.rate);
    return Snapshot();
  }

 private:
  // Has one request in flight at most.
  struct Sender {
    const Client& client;
    Random random{std::random_device{}()};
    std::map<Op, std::optional<RowLookup>> lookups = {};
    Question question = {};
    Clock::time_point due = {};
  };

  // When request number `number` should start, however the earlier ones fared.
  Clock::time_point DueTime(int64_t number, double rate) const {
    return start_ + ToDuration(static_cast<double>(number) / rate);
  }

  // Returns false, without waiting for `time`, once the stage has ended.
  bool SleepUntil(Clock::time_point time) const {
    for (auto now = Clock::now(); now < end_.load(); now = Clock::now()) {
      if (now >= time) return true;
      std::this_thread::sleep_until(
          std::min({time, now + kWatchPeriod, end_.load()}));
    }
    return false;
  }

  // Starts each request that is due while a sender is idle. The others are
  // started by the answer that frees a sender.
  void KeepPace() {
    // By default a sleep ends up to 50 µs late, which would count as latency.
    prctl(PR_SET_TIMERSLACK, 1UL);
    while (true) {
      mutex_.Lock();
      while (idle_.empty()) sender_idle_.Wait(mutex_);
      const Clock::time_point next = NextDue();
      mutex_.Unlock();
      if (!SleepUntil(next)) return;
      if (Sender* const sender = TakeTurn(nullptr)) Send(*sender);
    }
  }

  Clock::time_point NextDue() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return pace_.rate ? DueTime(next_, *pace_.rate) : start_;
  }

  // Returns who is to send a request now, if one is due. `freed` may be null.
  Sender* TakeTurn(Sender* freed) {
    const MutexLock lock(mutex_);
    const Clock::time_point now = Clock::now();
    const Clock::time_point due = NextDue();
    if (freed != nullptr) idle_.push_back(freed);
    if (idle_.empty() || now < due || now >= end_.load()) {
      sender_idle_.NotifyAll();
      return nullptr;
    }
    Sender* const sender = idle_.front();
    idle_.pop_front();
    sender->due = due;
    ++next_;
    return sender;
  }

  void Send(Sender& sender) {
    const Question& question = sender.question = workload_.Draw(sender.random);
    if (!sender.lookups.contains(question.op))
      sender.lookups[question.op] =
          workload_.LookupFor(question.op, sender.client);
    const auto done = [this, &sender](const absl::StatusOr<Tensor>& answer) {
      Receive(sender, answer);
      if (Sender* const next = TakeTurn(&sender)) Send(*next);
    };
    if (!pace_.rate) sender.due = Clock::now();
    if (const std::optional<RowLookup>& lookup = sender.lookups[question.op];
        lookup && question.expected == absl::StatusCode::kOk) {
      lookup->RunAsync(Tensor::View(question.ids), done);
      return;
    }
    sender.client.TransactAsync(workload_.Express(question),
                                [done](const absl::StatusOr<Outputs>& outputs) {
                                  if (!outputs.ok()) {
                                    done(outputs.status());
                                  } else {
                                    done(outputs->results.empty()
                                             ? Tensor()
                                             : outputs->results.front());
                                  }
                                });
  }

  void Receive(const Sender& sender, const absl::StatusOr<Tensor>& answer) {
    const Clock::duration latency = Clock::now() - sender.due;
    if (absl::IsCancelled(answer.status()) && Interrupted()) return;
    Count(sender.question, workload_.Judge(sender.question, answer), latency,
          answer.ok() ? answer->buffer.size() : 0);
  }

  void AwaitAllIdle() {
    const MutexLock lock(mutex_);
    while (idle_.size() < senders_.size()) sender_idle_.Wait(mutex_);
  }

  void Count(const Question& question, const Verdict& verdict,
             Clock::duration latency, int64_t bytes) {
    const MutexLock lock(mutex_);
    ++finished_;
    switch (verdict.kind) {
      case Verdict::kCorrect:
        ++tally_.correct;
        tally_.bytes += bytes + std::span(question.values).size_bytes();
        tally_.latency.Add(latency);
        if (question.op == Op::kAssign) tally_.write_latency.Add(latency);
        break;
      case Verdict::kRefused:
        ++tally_.refused;
        break;
      case Verdict::kWrong:
        tally_.wrong.Add({1, verdict.problem});
        break;
      case Verdict::kError:
        tally_.errors.Add({1, verdict.problem});
        break;
    }
  }

  // Requests that never got their turn count with the time that they have
  // waited. Leaving them out would hide a stall at the end of the stage.
  void CountUnsent(double rate) {
    const MutexLock lock(mutex_);
    const auto due = static_cast<int64_t>(
        std::ceil(Seconds(end_.load() - start_).count() * rate - 1e-6));
    tally_.due = due;
    tally_.unsent = std::max<int64_t>(due - finished_, 0);
    const int64_t batch = tally_.unsent / 10'000 + 1;
    const Clock::time_point now = Clock::now();
    for (int64_t number = finished_; number < due; number += batch) {
      tally_.latency.Add(now - DueTime(number, rate),
                         std::min(batch, due - number));
    }
  }

  Stage Snapshot() {
    const MutexLock lock(mutex_);
    return {pace_, Seconds(Clock::now() - start_).count(), tally_};
  }

  const Workload& workload_;
  const Pace pace_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<Clock::time_point> end_;
  std::deque<Sender> senders_;

  Mutex mutex_;
  Condition sender_idle_;
  std::deque<Sender*> idle_ ABSL_GUARDED_BY(mutex_);
  int64_t next_ ABSL_GUARDED_BY(mutex_) = 0;  // The number of the next request.
  Tally tally_ ABSL_GUARDED_BY(mutex_);
  int64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

Stage Drive(std::span<const Client> clients, const Workload& workload,
            const Pace& pace, double seconds,
            const std::function<void(const Stage&)>& watch) {
  return Driver(clients, workload, pace, seconds).Run(watch);
}

}  // namespace gatherd::cli
