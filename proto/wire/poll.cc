#include "proto/wire/poll.h"

#include <algorithm>

namespace gatherd::wire {
namespace {

constexpr int kLongestRest = 63;
// On a shared core, a lone spin may end well because it was preempted.
constexpr int kConvincingHits = 4;

}  // namespace

bool Poller::Next(void** tag, bool* ok, bool may_spin,
                  std::chrono::system_clock::time_point deadline) {
  using Clock = std::chrono::steady_clock;
  if (may_spin && rest_ > 0) {
    --rest_;
  } else if (may_spin) {
    const Clock::time_point end = Clock::now() + spin_time_;
    for (bool waited = false; Clock::now() < end; waited = true) {
      const auto status =
          queue_.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
      if (status == grpc::CompletionQueue::TIMEOUT) continue;
      if (waited && next_rest_ > 0 && ++hits_ == kConvincingHits)
        next_rest_ = 0;
      return status == grpc::CompletionQueue::GOT_EVENT;
    }
    hits_ = 0;
    rest_ = next_rest_ = std::min(2 * next_rest_ + 1, kLongestRest);
  }
  return queue_.AsyncNext(tag, ok, deadline) ==
         grpc::CompletionQueue::GOT_EVENT;
}

}  // namespace gatherd::wire
