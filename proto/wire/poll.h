#ifndef GATHERD_PROTO_WIRE_POLL_H_
#define GATHERD_PROTO_WIRE_POLL_H_

#include <chrono>

#include "grpcpp/completion_queue.h"

namespace gatherd::wire {

// Waits on a completion queue. Waking a sleeping core takes longer than a small
// request does, so it spins briefly first, for as long as that tends to pay. It
// does not when events are far apart, or the other side needs this very core.
class Poller {
 public:
  Poller(grpc::CompletionQueue& queue, std::chrono::microseconds spin_time)
      : queue_(queue), spin_time_(spin_time) {}

  // Returns false at the deadline, or when the queue has shut down. During a
  // bulk transfer, which has better uses for the core, `may_spin` should be
  // false.
  bool Next(void** tag, bool* ok, bool may_spin,
            std::chrono::system_clock::time_point deadline);

 private:
  grpc::CompletionQueue& queue_;
  const std::chrono::microseconds spin_time_;
  int rest_ = 0;  // How many more waits go straight to sleep.
  int next_rest_ = 0;
  int hits_ = 0;  // Spins that found an event, since the last that did not.
};

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_POLL_H_
