#include "client/cli/load/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <thread>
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
  Driver(const Client& client, const Workload& workload, const Pace& pace,
         double seconds)
      : client_(client),
        workload_(workload),
        pace_(pace),
        end_(start_ + ToDuration(seconds)) {}

  Stage Run(const std::function<void(const Stage&)>& watch) {
    std::vector<std::jthread> threads;
    threads.reserve(pace_.concurrency);
    for (int i = 0; i < pace_.concurrency; ++i)
      threads.emplace_back([this] { Work(); });
    while (SleepUntil(std::min(Clock::now() + kWatchPeriod, end_.load()))) {
      if (Interrupted()) end_ = Clock::now();
      if (watch) watch(Snapshot());
    }
    threads.clear();
    if (pace_.rate) CountUnsent(*pace_.rate);
    return Snapshot();
  }

 private:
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

  void Work() {
    // By default a sleep ends up to 50 µs late, which would count as latency.
    prctl(PR_SET_TIMERSLACK, 1UL);
    Random random(std::random_device{}());
    while (Clock::now() < end_.load()) {
      const Question question = workload_.Draw(random);
      const Expr expr = workload_.Express(question);
      const Clock::time_point due =
          pace_.rate ? DueTime(next_++, *pace_.rate) : Clock::now();
      if (!SleepUntil(due)) return;
      const absl::StatusOr<Tensor> answer = client_.Run(expr);
      const Clock::duration latency = Clock::now() - due;
      if (absl::IsCancelled(answer.status()) && Interrupted()) return;
      Count(workload_.Judge(question, answer), latency,
            answer.ok() ? answer->buffer.size() : 0);
    }
  }

  void Count(const Verdict& verdict, Clock::duration latency, int64_t bytes) {
    const MutexLock lock(mutex_);
    ++finished_;
    switch (verdict.kind) {
      case Verdict::kCorrect:
        ++tally_.correct;
        tally_.bytes += bytes;
        tally_.latency.Add(latency);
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

  const Client& client_;
  const Workload& workload_;
  const Pace pace_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<Clock::time_point> end_;
  std::atomic<int64_t> next_ = 0;

  Mutex mutex_;
  Tally tally_ ABSL_GUARDED_BY(mutex_);
  int64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

Stage Drive(const Client& client, const Workload& workload, const Pace& pace,
            double seconds, const std::function<void(const Stage&)>& watch) {
  return Driver(client, workload, pace, seconds).Run(watch);
}

}  // namespace gatherd::cli
