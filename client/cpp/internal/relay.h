#ifndef GATHERD_CLIENT_CPP_INTERNAL_RELAY_H_
#define GATHERD_CLIENT_CPP_INTERNAL_RELAY_H_

#include <memory>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "base/process.h"
#include "client/cpp/internal/local_medium.h"

namespace gatherd::internal {

// The process that speaks gRPC for a forked child. It starts with the first
// call, and ends with this object or with this process.
//
// Its descriptor 3 is a socket. Over that come the strings of Endpoint::Save,
// and then a socket for each call, with the word "one" or "replicas".
class Relay final : public Dialer {
 public:
  // `program` is gatherctl. `endpoint` must outlive it.
  Relay(std::string program, const Endpoint& endpoint, bool spreads)
      : program_(std::move(program)), endpoint_(endpoint), spreads_(spreads) {}

  absl::StatusOr<UniqueFd> Dial(v1::LocalHello& hello) override;
  absl::Status Unheard() const override;

  void Stop();

 private:
  absl::Status Start() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string program_;
  const Endpoint& endpoint_;
  const bool spreads_;
  Mutex mutex_;
  std::optional<Process> process_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const UniqueFd> control_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_RELAY_H_
