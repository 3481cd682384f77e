

#ifndef GATHERD_BASE_SPINNER_H_
#define GATHERD_BASE_SPINNER_H_

#include <chrono>

#include "absl/functional/function_ref.h"

namespace gatherd {

// Waking a sleeping core takes longer than a small request does, so a thread
// spins briefly before it sleeps, for as long as that tends to pay. It does not
// when events are far apart, or while threads are waiting for a core.
class Spinner {
 public:
  explicit Spinner(std::chrono::microseconds spin_time)
      : spin_time_(spin_time) {}

  // Returns whether `ready` came true. If not, the caller should sleep.
  bool Until(absl::FunctionRef<bool()> ready);

 private:
  using Clock = std::chrono::steady_clock;

  bool CoreIsSpare(Clock::time_point now);

  Clock::time_point next_look_;
  int busy_looks_ = 0;  // In a row.
  std::chrono::microseconds spin_time_;
  int rest_ = 0;  // How many more waits go straight to sleep.
  int next_rest_ = 0;
  int hits_ = 0;  // Spins that found an event, since the last that did not.
};

}  // namespace gatherd

#endif  // GATHERD_BASE_SPINNER_H_
