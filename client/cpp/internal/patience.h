#ifndef GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_

#include <algorithm>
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

// Whether a call keeps its thread while it waits. One that does never suspends.
enum class Waiting : char { kBlocks, kSuspends };

// Decides when one call should stop waiting: at its deadline, when the user
// interrupts it, or when its client closes. Meanwhile it reports progress.
class Patience {
 public:
  Patience(const ClientOptions& options, const CallLimits& limits,
           const std::atomic<bool>& closed, Waiting waiting = Waiting::kBlocks);
  Patience(const Patience&) = delete;
  Patience& operator=(const Patience&) = delete;
  ~Patience();

  bool blocks() const { return waiting_ == Waiting::kBlocks; }
  const std::stop_token& stop() const { return stop_; }

  // For the next report. Unlike the other methods, any thread may call this.
  void NoteProgress(int64_t done, int64_t total) {
    total_.store(total, std::memory_order_relaxed);
    done_.store(done, std::memory_order_relaxed);
  }

  // Once it is an error, it stays that error.
  absl::Status Check();

  // Nothing if the call has no timeout.
  std::optional<Clock::time_point> deadline() const {
    if (deadline_ == Clock::time_point::max()) return std::nullopt;
    return deadline_;
  }

  Clock::time_point NextCheck() const {
    return std::min(deadline_, next_poll_);
  }

 private:
  absl::Status PollUser();

  const ClientOptions& options_;
  const std::stop_token stop_;
  const std::atomic<bool>& closed_;
  const Waiting waiting_;
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point next_poll_;
  absl::Status status_;
  std::atomic<int64_t> done_ = 0;
  std::atomic<int64_t> total_ = 0;
  bool reported_ = false;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_PATIENCE_H_
