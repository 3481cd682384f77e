// When a request's inputs may be allocated, as a pure function.

#ifndef GATHERD_SERVER_ENGINE_ADMISSION_POLICY_H_
#define GATHERD_SERVER_ENGINE_ADMISSION_POLICY_H_

#include <cstdint>

namespace gatherd {

// In bytes, at one moment.
struct MemoryState {
  int64_t free = 0;     // With what caches would give back.
  int64_t regular = 0;  // Held by the requests that were admitted so.
  int64_t express = 0;  // Likewise.
  int64_t ahead = 0;    // Wanted by the oldest waiter, if that is another.
};

enum class Verdict : uint8_t { kRegular, kExpress, kWait, kNoRoom };

// Decides on a request whose inputs take `bytes`. The room is whatever resident
// tensors leave. Regular requests take turns to fill 7/8 of it, so that those
// which have started can finish. Half of the rest is an express lane, in which
// modest requests pass a large one that is slow or that waits.
Verdict Decide(const MemoryState& state, int64_t bytes);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ADMISSION_POLICY_H_
