#ifndef GATHERD_BASE_SPINNER_H_
#define GATHERD_BASE_SPINNER_H_

#include <chrono>

#include "absl/functional/function_ref.h"

namespace gatherd {

// Waking a sleeping core takes longer than a small request does, so a thread
// spins briefly before it sleeps, for as long as that tends to pay. It does not
// when events are far apart, or while threads are waiting for a core.
//
// With many idle cores it spins for longer. A call to a GPU passes through four
// threads, and in a virtual machine each may take 0.1 ms to wake. If no spin
// outlasts such a call, they all sleep, and so keep the calls that slow.
class Spinner {
 public:
  using Clock = std::chrono::steady_clock;

  // What the thread waits for. An answer from this host is sure to come soon.
  enum class For : char { kRequest, kAnswer };

  explicit Spinner(std::chrono::microseconds spin_time,
                   For awaited = For::kRequest);

  // Returns whether `ready` came true. If not, the caller should sleep.
  bool Until(absl::FunctionRef<bool()> ready,
             Clock::time_point deadline = Clock::time_point::max());

 private:
  // Zero while threads are waiting for a core.
  Clock::duration SpinTime(Clock::time_point now);

  Clock::time_point next_look_;
  int busy_looks_ = 0;  // In a row.
  bool mostly_idle_ = false;
  std::chrono::microseconds spin_time_;
  std::chrono::microseconds long_spin_time_;
  int rest_ = 0;  // How many more waits go straight to sleep.
  int next_rest_ = 0;
  int hits_ = 0;  // Spins that found an event, since the last that did not.
};

}  // namespace gatherd

#endif  // GATHERD_BASE_SPINNER_H_
