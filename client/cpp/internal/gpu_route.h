

#ifndef GATHERD_CLIENT_CPP_INTERNAL_GPU_ROUTE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_GPU_ROUTE_H_

#include <expected>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/arena.h"
#include "client/cpp/internal/exchange.h"
#include "client/cpp/internal/gpu_pool.h"

namespace gatherd::internal {

// Gets tensors between this process's GPUs and the server: within a GPU if the
// request computes on that very one, and otherwise through the host.
// Thread-safe.
class GpuRoute {
 public:
  // How to send a request.
  struct Ways {
    Arena* arena;  // Null if there is no shared memory.
    Connection& connection;
    Patience& patience;
    // Gives nothing if that changed nothing, and is not to be tried again.
    absl::FunctionRef<Task<std::optional<absl::StatusOr<Answer>>>()> with_arena;
    absl::FunctionRef<Task<absl::StatusOr<Answer>>()> any;
  };

  // `host` must outlive it.
  explicit GpuRoute(const MemoryPool& host) : host_(host) {}

  // For a request that has inputs on a GPU, or wants its results on one.
  Task<absl::StatusOr<Answer>> Run(Request& request, const Ways& ways);

  // Frees the memory that no result uses.
  void Close();

  // In a forked child: abandons all, since that is the parent's CUDA.
  void Restart();

 private:
  // An answer, or else why the request has to go through the host.
  using Attempt = std::expected<absl::StatusOr<Answer>, std::string>;

  absl::StatusOr<std::shared_ptr<GpuPool>> PoolOf(int gpu);
  Task<Attempt> RunDirect(Request& request, GpuPool& pool, const Ways& ways);
  absl::Status FetchInputs(Request& request);

  using Pools = std::map<int, std::shared_ptr<GpuPool>>;

  const MemoryPool& host_;
  Mutex mutex_;
  Pools pools_ ABSL_GUARDED_BY(mutex_);
  // After a refusal, calls skip the attempt until then.
  Clock::time_point refused_until_ ABSL_GUARDED_BY(mutex_);
  std::string refusal_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_GPU_ROUTE_H_
