#ifndef GATHERD_PROTO_WIRE_POLL_H_
#define GATHERD_PROTO_WIRE_POLL_H_

#include <chrono>

#include "grpcpp/completion_queue.h"

namespace gatherd::wire {

// Waking a sleeping core takes longer than a small request does. So a thread
// that expects an event soon polls for this long before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime{100};

// CompletionQueue::AsyncNext, but it does not sleep before `spin_until`.
grpc::CompletionQueue::NextStatus Poll(
    grpc::CompletionQueue& queue, void** tag, bool* ok,
    std::chrono::system_clock::time_point spin_until,
    std::chrono::system_clock::time_point deadline);

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_POLL_H_
