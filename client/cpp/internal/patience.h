#ifndef GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_

#include <atomic>
#include <chrono>
#include <optional>

#include "absl/status/status.h"
#include "client/cpp/options.h"

namespace gatherd::internal {

using Clock = std::chrono::steady_clock;

// The longest that anything waits in gRPC before it looks up.
inline constexpr std::chrono::milliseconds kPollInterval{100};

// How long a read is retried if it has no timeout.
inline constexpr std::chrono::seconds kDefaultRetryPeriod{2};

// Decides when one call should stop waiting: at its deadline, when the user
// interrupts it, or when its client closes. Meanwhile it reports progress.
class Patience {
 public:
  Patience(const ClientOptions& options, const CallLimits& limits,
           const std::atomic<bool>& closed);
  Patience(const Patience&) = delete;
  Patience& operator=(const Patience&) = delete;
  ~Patience();

  // For the next report.
  void NoteProgress(int64_t done, int64_t total) {
    done_ = done;
    total_ = total;
  }

  // Once it is an error, it stays that error.
  absl::Status Check();

  // Nothing if the call has no timeout.
  std::optional<Clock::time_point> deadline() const {
    if (deadline_ == Clock::time_point::max()) return std::nullopt;
    return deadline_;
  }

  // When to check again, on the clock that gRPC takes.
  std::chrono::system_clock::time_point NextCheck() const;

 private:
  absl::Status PollUser();

  const ClientOptions& options_;
  const std::stop_token stop_;
  const std::atomic<bool>& closed_;
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point next_poll_;
  absl::Status status_;
  int64_t done_ = 0;
  int64_t total_ = 0;
  bool reported_ = false;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_
