#ifndef GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_
#define GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/arena.h"
#include "client/cpp/internal/exchanges.h"
#include "client/cpp/internal/gpu_route.h"

namespace gatherd::internal {

// Gets a request's tensors there and back: through shared memory where that can
// be had and pays, and otherwise in chunks. Thread-safe.
class Transport {
 public:
  Transport(const Endpoint& endpoint, bool shared_memory);

  // Makes one attempt, as far as the server's state is concerned.
  absl::StatusOr<Answer> Run(Request& request, Connection& connection,
                             Patience& patience);

  bool uses_shared_memory() const { return shared_memory_; }

  // Frees the memory that no result uses.
  void Close();

  // In a forked child, before any other use: lets go of the parent's memory.
  void Restart();

 private:
  // Returns nothing if the request changed nothing, and should go in chunks.
  std::optional<absl::StatusOr<Answer>> RunShared(
      Request& request, const std::shared_ptr<Arena>& arena,
      Connection& connection, Patience& patience);
  absl::StatusOr<Answer> Send(const Request& request, Connection& connection,
                              Patience& patience);

  // Null if there is no shared memory.
  absl::StatusOr<std::shared_ptr<Arena>> CurrentArena(Patience& patience);

  // The next call opens another. Results keep their blocks.
  void Discard(const std::shared_ptr<Arena>& arena);

  const Endpoint& endpoint_;
  MemoryPool results_;
  GpuRoute gpu_route_{results_};
  std::atomic<bool> shared_memory_;
  Mutex mutex_;
  std::shared_ptr<Arena> arena_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_TRANSPORT_H_
