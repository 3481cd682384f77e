#include "client/cpp/internal/replicas.h"

#include <chrono>
#include <utility>

#include "grpcpp/channel.h"

namespace gatherd::internal {
namespace {

constexpr std::chrono::milliseconds kRenewal{5000};
constexpr std::chrono::milliseconds kRenewalAfterFailure{500};

}  // namespace

std::shared_ptr<grpc::Channel> Replicas::Channel(bool after_failure) {
  {
    const MutexLock lock(mutex_);
    if (next_ != nullptr &&
        next_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY)
      current_ = std::move(next_);
    const Clock::time_point now = Clock::now();
    if (current_ != nullptr &&
        now < renewed_ + (after_failure ? kRenewalAfterFailure : kRenewal))
      return current_;
    renewed_ = now;
  }
  // Resolving a list's names may take a while.
  std::shared_ptr<grpc::Channel> channel =
      endpoint_.OpenBalancedChannel(socket_pool_, times_);
  channel->GetState(/*try_to_connect=*/true);
  const MutexLock lock(mutex_);
  (current_ == nullptr ? current_ : next_) = std::move(channel);
  return current_;
}

}  // namespace gatherd::internal
