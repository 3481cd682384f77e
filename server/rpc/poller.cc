#include "server/rpc/poller.h"

#include <linux/sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <deque>
#include <utility>

#include "proto/wire/poll.h"

namespace gatherd {
namespace {

// An operation that yields lets this many others go first, at most.
constexpr int kLongestYield = 32;

}  // namespace

void AskForShortSlices() {
  // The kernel's sched_attr, which glibc 2.36 does not declare.
  struct {
    uint32_t size = sizeof(*this);
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = SCHED_FLAG_RESET_ON_FORK;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_ns = 300'000;
    std::array<uint64_t, 2> unused = {};
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void ServeQueue(Queue& queue, Frontend& frontend) {
  using WallClock = std::chrono::system_clock;
  AskForShortSlices();
  // Long enough for a client to get from one call to the next.
  wire::Poller poller(queue, std::chrono::microseconds(250));
  // gRPC looks at its sockets only when the queue is empty, so a busy stream
  // must step out of it to let others' requests in.
  std::deque<std::pair<Operation*, bool>> yielding;
  int passed = 0;
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    const bool idle = yielding.empty();
    const bool found =
        idle ? poller.Next(&tag, &ok,
                           /*may_spin=*/!frontend.engine.threads.busy(),
                           WallClock::time_point::max())
             : poller.NextAtHand(&tag, &ok);
    if (!found && idle) return;
    if (auto* const operation = static_cast<Operation*>(tag); found) {
      if (operation->yields()) {
        yielding.emplace_back(operation, ok);
      } else {
        operation->Complete(ok);
      }
    }
    if (!idle && (!found || ++passed == kLongestYield)) {
      passed = 0;
      const auto [operation, succeeded] = yielding.front();
      yielding.pop_front();
      operation->Complete(succeeded);
    }
    frontend.calls.NoteChange();
  }
}

}  // namespace gatherd
