#include "proto/wire/poll.h"

namespace gatherd::wire {

bool Poller::Next(void** tag, bool* ok, bool may_spin,
                  std::chrono::system_clock::time_point deadline) {
  auto status = grpc::CompletionQueue::TIMEOUT;
  const auto look = [&] {
    status = queue_.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    return status != grpc::CompletionQueue::TIMEOUT;
  };
  if (!may_spin || !spinner_.Until(look))
    status = queue_.AsyncNext(tag, ok, deadline);
  return status == grpc::CompletionQueue::GOT_EVENT;
}

}  // namespace gatherd::wire
