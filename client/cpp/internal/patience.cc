#include "client/cpp/internal/patience.h"

#include "client/cpp/client.h"
#include "client/cpp/internal/fork.h"

namespace gatherd::internal {
namespace {

constexpr int64_t kLongTransferBytes = 4 << 20;

// Anything longer is for ever, and could overflow the clock.
constexpr std::chrono::years kLongestTimeout{100};

}  // namespace

Patience::Patience(const ClientOptions& options, const CallLimits& limits,
                   const std::atomic<bool>& closed, Waiting waiting)
    : options_(options),
      stop_(limits.stop),
      closed_(closed),
      waiting_(waiting) {
  const Clock::time_point now = Clock::now();
  next_poll_ = now + kPollInterval;
  const auto& timeout = limits.timeout ? limits.timeout : options.timeout;
  if (timeout && *timeout < kLongestTimeout)
    deadline_ = now + std::chrono::duration_cast<Clock::duration>(*timeout);
}

Patience::~Patience() {
  if (reported_) options_.progress(done_, done_);
}

absl::Status Patience::Check() {
  if (closed_) status_.Update(ClosedError("the client is closed"));
  if (stop_.stop_requested())
    status_.Update(absl::CancelledError("the call was cancelled"));
  const Clock::time_point now = Clock::now();
  if (now >= deadline_)
    status_.Update(
        absl::DeadlineExceededError("the call took longer than its timeout"));
  if (status_.ok() && now >= next_poll_) {
    next_poll_ = now + kPollInterval;
    status_ = PollUser();
  }
  return status_;
}

absl::Status Patience::PollUser() {
  // This is also where another thread gets to fork in mid-call.
  const NoFork::Pause pause;
  const int64_t depth = ForkDepth();
  if (options_.progress && total_ >= kLongTransferBytes && done_ < total_) {
    reported_ = true;
    options_.progress(done_, total_);
  }
  // If a callback forks, the call goes on in the parent alone.
  if ((options_.interrupted && options_.interrupted()) || depth != ForkDepth())
    return absl::CancelledError("the call was interrupted");
  return absl::OkStatus();
}

}  // namespace gatherd::internal
