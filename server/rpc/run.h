// Runs programs for the services. streamed_request.h builds on this.

#ifndef GATHERD_SERVER_RPC_RUN_H_
#define GATHERD_SERVER_RPC_RUN_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/job.h"
#include "server/rpc/gpu_slots.h"
#include "server/rpc/service.h"
#include "server/shared_memory/arena.h"

namespace gatherd {

// What gRPC may buffer for a call that nobody reads.
inline constexpr int64_t kWindowBytes = 2 << 20;

// A RunRequest as a program, with the shared memory that it names.
struct OpenedRequest {
  std::shared_ptr<Arena> arena;
  Arena::Hold input_block;
  std::optional<GpuSlots> gpu;
  Program program;
};
absl::StatusOr<OpenedRequest> OpenRequest(const Frontend& frontend,
                                          const v1::RunRequest& request);

// Checks that the caller may run the program, and runs it.
Task<absl::StatusOr<Outcome>> RunProgram(RequestScope& scope,
                                         const Program& program,
                                         Caller& caller);

// The error for streamed inputs that take `size` bytes, but got only
// `received`.
absl::Status MissingChunksError(int64_t received, int64_t size);

struct WholeAnswer {
  std::vector<Tensor> results;
  Outcome outcome;
};

// Runs a program whose inputs and results each fit in one message.
Task<absl::StatusOr<WholeAnswer>> RunWhole(RequestScope& scope,
                                           const Program& program);

// The handler of the unary Run.
Task<Answer> RunUnary(RequestScope& scope, const v1::RunRequest& request);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_H_
