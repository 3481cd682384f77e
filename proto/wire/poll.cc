#include "proto/wire/poll.h"

#include <algorithm>
#include <thread>

namespace gatherd::wire {

grpc::CompletionQueue::NextStatus Poll(
    grpc::CompletionQueue& queue, void** tag, bool* ok,
    std::chrono::system_clock::time_point spin_until,
    std::chrono::system_clock::time_point deadline) {
  while (std::chrono::system_clock::now() < std::min(spin_until, deadline)) {
    const auto status =
        queue.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    if (status != grpc::CompletionQueue::TIMEOUT) return status;
    std::this_thread::yield();  // The other side may need this very core.
  }
  return queue.AsyncNext(tag, ok, deadline);
}

}  // namespace gatherd::wire
