#ifndef GATHERD_CLIENT_CPP_INTERNAL_MAPPING_H_
#define GATHERD_CLIENT_CPP_INTERNAL_MAPPING_H_

#include <memory>

#include "base/unique_fd.h"
#include "kernels/tensor/buffer.h"

namespace gatherd::internal {

// One of the server's blocks, as the client sees it.
struct Mapping {
  std::shared_ptr<const UniqueFd> memfd;
  Buffer memory;
};

// While it lives, a fork makes the mapping private in both processes, so that a
// result behaves as ordinary memory does: neither sees the other's writes.
// Making one, or asking for room, needs a NoFork.
class ForkGuard {
 public:
  // Called once no thread holds a NoFork.
  static void BeforeFork();

  // Whether the process can afford another; each keeps a descriptor open.
  static bool HasRoom();

  explicit ForkGuard(const Mapping& mapping);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { Lift(); }

  // Ends the watch, and returns whether there was a fork. If so, the other
  // process still reads the block's pages.
  bool Lift();

 private:
  struct Registry;

  const Mapping& mapping_;
  bool forked_ = false;  // Guarded by the registry's mutex.
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_MAPPING_H_
