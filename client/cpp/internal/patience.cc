#include "client/cpp/internal/patience.h"

#include <algorithm>

#include "client/cpp/client.h"

namespace gatherd::internal {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

constexpr int64_t kLongTransferBytes = 4 << 20;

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

Patience::~Patience() {
  if (reported_) options_.progress(done_, done_);
}

absl::Status Patience::Check() {
  if (closed_) status_.Update(ClosedError("the client is closed"));
  const Clock::time_point now = Clock::now();
  if (now >= deadline_)
    status_.Update(
        absl::DeadlineExceededError("the call took longer than its timeout"));
  if (status_.ok() && now >= next_poll_) {
    next_poll_ = now + kPollInterval;
    if (options_.progress && total_ >= kLongTransferBytes && done_ < total_) {
      reported_ = true;
      options_.progress(done_, total_);
    }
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
