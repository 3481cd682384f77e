#ifndef GATHERD_CLIENT_CPP_INTERNAL_NEARBY_SERVER_H_
#define GATHERD_CLIENT_CPP_INTERNAL_NEARBY_SERVER_H_

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <optional>

#include "base/mutex.h"
#include "client/cpp/internal/local_medium.h"

namespace gatherd::internal {

// What a client knows of its server's local channel, and a forked child
// inherits.
class NearbyServer final : public Dialer {
 public:
  // In a forked child, the one that a client of the parent has for an equal
  // endpoint, which spares it a relay. Otherwise a new one. Needs a NoFork.
  static std::shared_ptr<NearbyServer> For(const Endpoint& endpoint);

  void Learn(const v1::LocalChannel& channel);

  bool reachable() const { return state_ == State::kReachable; }

  // After a call that went unheard. The server may have restarted, or one side
  // may have been short of descriptors.
  void MarkLost();

  // Whether the caller is to ask the server, and Learn its answer. Once a
  // second, while it is lost.
  bool TakeTurnToAsk();

  absl::StatusOr<UniqueFd> Dial(v1::LocalHello& hello) override;
  absl::Status Unheard() const override;

 private:
  enum class State : char { kElsewhere, kReachable, kLost };

  std::atomic<State> state_ = State::kElsewhere;
  Mutex mutex_;
  v1::LocalChannel channel_ ABSL_GUARDED_BY(mutex_);
  std::optional<uid_t> user_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_ask_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_NEARBY_SERVER_H_
