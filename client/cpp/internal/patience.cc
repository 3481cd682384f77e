#include "client/cpp/internal/patience.h"

#include <algorithm>

namespace gatherd::internal {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

// Anything longer is for ever, and could overflow the clock.
constexpr std::chrono::years kLongestTimeout{100};

}  // namespace

Patience::Patience(const ClientOptions& options,
                   const std::atomic<bool>& closed)
    : options_(options), closed_(closed) {
  const Clock::time_point now = Clock::now();
  next_poll_ = now + kPollInterval;
  if (options.timeout && *options.timeout < kLongestTimeout) {
    deadline_ =
        now + std::chrono::duration_cast<Clock::duration>(*options.timeout);
  }
}

absl::Status Patience::Check() {
  if (closed_)
    status_.Update(absl::FailedPreconditionError("the client is closed"));
  const Clock::time_point now = Clock::now();
  if (now >= deadline_)
    status_.Update(
        absl::DeadlineExceededError("the call took longer than its timeout"));
  if (status_.ok() && now >= next_poll_) {
    next_poll_ = now + kPollInterval;
    if (options_.interrupted && options_.interrupted())
      status_ = absl::CancelledError("the call was interrupted");
  }
  return status_;
}

std::chrono::system_clock::time_point Patience::NextCheck() const {
  return std::chrono::system_clock::now() +
         (std::min(deadline_, next_poll_) - Clock::now());
}

}  // namespace gatherd::internal
