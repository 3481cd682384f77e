#include "base/spinner.h"

#include <algorithm>

namespace gatherd {
namespace {

constexpr int kLongestRest = 63;
// On a shared core, a lone spin may end well because it was preempted.
constexpr int kConvincingHits = 4;

}  // namespace

bool Spinner::Until(absl::FunctionRef<bool()> ready) {
  using Clock = std::chrono::steady_clock;
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  const Clock::time_point end = Clock::now() + spin_time_;
  for (bool waited = false; Clock::now() < end; waited = true) {
    if (!ready()) continue;
    if (waited && next_rest_ > 0 && ++hits_ == kConvincingHits) next_rest_ = 0;
    return true;
  }
  hits_ = 0;
  rest_ = next_rest_ = std::min(2 * next_rest_ + 1, kLongestRest);
  return false;
}

}  // namespace gatherd
