// What lets a forked child go on. The fork waits until none of our threads
// holds one of our locks. The child never enters gRPC, whose threads it lacks.
// It makes connections of its own, and neither uses nor destroys those it has
// inherited.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_FORK_H_
#define GATHERD_CLIENT_CPP_INTERNAL_FORK_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "base/unique_fd.h"

namespace gatherd::internal {

// Starts gRPC, unless that has happened.
void StartGrpc();

// How many forks lie between the process that started gRPC and this one.
int64_t ForkDepth();

inline bool MayUseGrpc() { return ForkDepth() == 0; }

// In a forked child it is closed from the start. So the child keeps none of its
// parent's calls alive, and cannot later close a number that it has reused.
std::shared_ptr<const UniqueFd> ClosedInChildren(UniqueFd fd);

// While one lives, a fork by another thread waits. All use of gRPC and of the
// client's mutexes needs one, and no code of the user's may run under it, since
// the forking thread may hold the user's locks. They nest.
class NoFork {
 public:
  // Lifts all of this thread's for a while.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    const int lifted_;
  };

  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

// Shares a gRPC object, which any thread may then let go of, and a forked
// child never destroys.
template <typename T>
std::shared_ptr<T> SparedByChildren(std::shared_ptr<T> object) {
  auto* const owner = new std::shared_ptr<T>(std::move(object));
  return {owner->get(), [owner, depth = ForkDepth()](T* /*unused*/) {
            const NoFork no_fork;
            if (depth == ForkDepth()) delete owner;
          }};
}

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_FORK_H_
