#ifndef GATHERD_PROTO_WIRE_POLL_H_
#define GATHERD_PROTO_WIRE_POLL_H_

#include <chrono>

#include "base/spinner.h"
#include "grpcpp/completion_queue.h"

namespace gatherd::wire {

// Waits on a completion queue, and spins first where that pays.
class Poller {
 public:
  Poller(grpc::CompletionQueue& queue, std::chrono::microseconds spin_time)
      : queue_(queue), spinner_(spin_time) {}

  // Returns false at the deadline, or when the queue has shut down. During a
  // bulk transfer, which has better uses for the core, `may_spin` should be
  // false.
  bool Next(void** tag, bool* ok, bool may_spin,
            std::chrono::system_clock::time_point deadline);

  // The same, but it takes only what has already reached the sockets.
  bool NextAtHand(void** tag, bool* ok);

 private:
  bool Look(void** tag, bool* ok);

  grpc::CompletionQueue& queue_;
  Spinner spinner_;
};

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_POLL_H_
