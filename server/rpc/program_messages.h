// From gatherd.v1's requests to the engine's, and back.

#ifndef GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_
#define GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_

#include <optional>

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/job.h"
#include "server/engine/limits.h"
#include "server/engine/program.h"

namespace gatherd {

// The client's memory in which a request's inputs lie, one after the other.
struct SharedInputs {
  std::optional<Buffer> block;         // For the streamed ones.
  std::optional<DeviceSlot> gpu_slot;  // For those on a GPU.
};

// Checks the limits too. The program borrows from `request`.
absl::StatusOr<Program> ReadProgram(const v1::RunRequest& request,
                                    const Limits& limits, SharedInputs shared);

void WriteOutcome(const Program& program, const Outcome& outcome,
                  v1::Outcome& message);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_
