// From gatherd.v1's requests to the engine's, and back.

#ifndef GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_
#define GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/job.h"
#include "server/engine/limits.h"
#include "server/engine/program.h"

namespace gatherd {

// Checks the limits too. The program borrows from `request`. If there is a
// `block`, the streamed inputs lie in that.
absl::StatusOr<Program> ReadProgram(const v1::RunRequest& request,
                                    const Limits& limits, const Buffer* block);

void WriteOutcome(const Program& program, const Outcome& outcome,
                  v1::Outcome& message);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_PROGRAM_MESSAGES_H_
