#include "base/spinner.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "base/host_limits.h"
#include "base/unique_fd.h"

namespace gatherd {
namespace {

constexpr int kManyCores = 8;
constexpr std::chrono::microseconds kLongSpinForRequest{1000};
constexpr std::chrono::microseconds kLongSpinForAnswer{5000};

constexpr int kLongestRest = 63;
constexpr int kRestWhenBusy = 15;
// On a shared core, a lone spin may end well because it was preempted.
constexpr int kConvincingHits = 4;

constexpr std::chrono::milliseconds kTimeBetweenLooks{4};
// The kernel goes on counting a thread for a while after it has gone to sleep.
constexpr int kConvincingLooks = 3;

// Those of the whole machine, running or waiting to. 0 if that is unknown.
int RunnableThreads() {
  const UniqueFd file(open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> line{};  // As in "0.20 0.18 0.12 1/80 11206".
  if (read(file.get(), line.data(), line.size() - 1) <= 0) return 0;
  std::string_view text(line.data());
  text = text.substr(0, text.find('/'));
  text.remove_prefix(text.rfind(' ') + 1);
  int count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count;
}

}  // namespace

Spinner::Spinner(std::chrono::microseconds spin_time, For awaited)
    : spin_time_(spin_time), long_spin_time_(spin_time) {
  if (HostCores() < kManyCores) return;
  long_spin_time_ =
      awaited == For::kAnswer ? kLongSpinForAnswer : kLongSpinForRequest;
}

Spinner::Clock::duration Spinner::SpinTime(Clock::time_point now) {
  static const auto kCores = sysconf(_SC_NPROCESSORS_ONLN);
  if (now >= next_look_) {
    next_look_ = now + kTimeBetweenLooks;
    const int runnable = RunnableThreads();
    mostly_idle_ = runnable <= kCores / 2;
    busy_looks_ =
        runnable <= kCores ? 0 : std::min(busy_looks_ + 1, kConvincingLooks);
  }
  if (busy_looks_ == kConvincingLooks) return {};
  return mostly_idle_ ? long_spin_time_ : spin_time_;
}

bool Spinner::Until(absl::FunctionRef<bool()> ready,
                    Clock::time_point deadline) {
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  const Clock::time_point start = Clock::now();
  const Clock::duration time = SpinTime(start);
  if (time == Clock::duration::zero()) {
    // Looking costs too, which shows where few waits come between two looks.
    rest_ = kRestWhenBusy;
    return false;
  }
  const Clock::time_point end = std::min(start + time, deadline);
  for (bool waited = false; Clock::now() < end; waited = true) {
    if (!ready()) continue;
    if (waited && next_rest_ > 0 && ++hits_ == kConvincingHits) next_rest_ = 0;
    return true;
  }
  if (end == deadline) return false;  // That says nothing of spinning.
  hits_ = 0;
  rest_ = next_rest_ = std::min(2 * next_rest_ + 1, kLongestRest);
  return false;
}

}  // namespace gatherd
