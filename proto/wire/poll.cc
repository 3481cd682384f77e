#include "proto/wire/poll.h"

namespace gatherd::wire {

bool Poller::Next(void** tag, bool* ok, bool may_spin,
                  std::chrono::system_clock::time_point deadline) {
  if (may_spin && spinner_.Until([&] { return Look(tag, ok); })) return true;
  return queue_.AsyncNext(tag, ok, deadline) ==
         grpc::CompletionQueue::GOT_EVENT;
}

// After a tag has been queued, gRPC's first look only clears its wake-up flag.
// Each further one handles a single socket, which may have no tag to give.
bool Poller::NextAtHand(void** tag, bool* ok) {
  constexpr int kLooks = 3;
  for (int look = 0; look < kLooks; ++look) {
    if (Look(tag, ok)) return true;
  }
  return false;
}

bool Poller::Look(void** tag, bool* ok) {
  return queue_.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) ==
         grpc::CompletionQueue::GOT_EVENT;
}

}  // namespace gatherd::wire
