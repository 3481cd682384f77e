#ifndef GATHERD_CLIENT_CPP_INTERNAL_RETRY_H_
#define GATHERD_CLIENT_CPP_INTERNAL_RETRY_H_

#include <algorithm>
#include <chrono>
#include <type_traits>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "client/cpp/internal/connection.h"

namespace gatherd::internal {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether the same call may succeed in a moment.
inline bool MayPass(const absl::Status& status) {
  const Reason reason = ReasonOf(status);
  return reason == Reason::kNoAnswer || reason == Reason::kShuttingDown ||
         reason == Reason::kDeviceUnavailable ||
         reason == Reason::kGenerationLost;
}

// Repeats `attempt`, which gives a Task, while `repeats` holds for its status:
// until the call's timeout, or for kDefaultRetryPeriod.
template <typename Attempt, typename Repeats = decltype(&MayPass)>
std::invoke_result_t<Attempt> Retry(Connection& connection, Patience& patience,
                                    Attempt attempt,
                                    Repeats repeats = MayPass) {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongestPause{100};
  constexpr milliseconds kTimeToBeRefused{20};
  auto result = co_await attempt();
  if (!repeats(StatusOf(result))) co_return std::move(result);
  const Clock::time_point give_up =
      patience.deadline().value_or(Clock::now() + kDefaultRetryPeriod);
  for (milliseconds pause{0}; repeats(StatusOf(result));
       pause = std::min(2 * pause + milliseconds(1), kLongestPause)) {
    // An attempt that the deadline cut short would no longer say what is wrong.
    const bool last =
        Clock::now() + pause + std::min(pause, kTimeToBeRefused) >= give_up;
    const absl::Status slept = co_await connection.SleepUntil(
        last ? give_up : Clock::now() + pause, patience);
    if (!slept.ok() && !absl::IsDeadlineExceeded(slept)) co_return slept;
    if (last || !slept.ok() || !repeats(StatusOf(result))) break;
    result = co_await attempt();
  }
  co_return std::move(result);
}

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_RETRY_H_
