#ifndef GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_
#define GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/arena.h"
#include "client/cpp/internal/exchange.h"
#include "client/cpp/internal/gpu_route.h"

namespace gatherd::internal {

// Gets a request's tensors there and back: through shared memory where that can
// be had and pays, and otherwise in chunks. Thread-safe.
class Transport {
 public:
  // What one attempt has to work with.
  struct Way {
    Connection& connection;
    Connection* control;  // Holds the arena's call. Null off the local channel.
    Patience& patience;
  };

  // Makes one attempt, as far as the server's state is concerned.
  Task<absl::StatusOr<Answer>> Run(Request& request, Way way);

  // Frees the memory that no result uses.
  void Close();

  // In a forked child, before any other use: lets go of the parent's memory.
  void Restart();

 private:
  Task<absl::StatusOr<Answer>> RunAnyWay(Request& request, Way way);

  // Returns nothing if the request changed nothing, and should go in chunks.
  Task<std::optional<absl::StatusOr<Answer>>> RunShared(
      Request& request, const std::shared_ptr<Arena>& arena, Way way);

  // Through `arena` if that is not null and works, or else in chunks.
  Task<absl::StatusOr<Answer>> RunOnHost(Request& request,
                                         const std::shared_ptr<Arena>& arena,
                                         Way way);

  // Null if there is no shared memory.
  Task<absl::StatusOr<std::shared_ptr<Arena>>> CurrentArena(Way way);

  // The next call opens another. Results keep their blocks.
  void Discard(const std::shared_ptr<Arena>& arena);

  // After a failure, which may pass.
  void DoWithoutArena();

  MemoryPool results_{std::numeric_limits<int64_t>::max()};
  GpuRoute gpu_route_{results_};
  Mutex mutex_;
  std::shared_ptr<Arena> arena_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point no_arena_until_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_
