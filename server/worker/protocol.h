// What the server and a worker say to each other.
//
//   WORKER probe
//     prints "KIND COUNT", or "KIND 0 why there is no device", and ends.
//   WORKER serve ORDINAL MEMORY_LIMIT SERVER_PID
//     serves one device. Descriptors 3 and up are its lanes: sockets that each
//     carry one command at a time, for a thread with a stream of its own.
//
// Tensor bytes never cross a socket. A command brings a memfd along, and
// results appear in the lane's result area. worker.proto has the messages.

#ifndef GATHERD_SERVER_WORKER_PROTOCOL_H_
#define GATHERD_SERVER_WORKER_PROTOCOL_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/plan/plan.h"
#include "worker.pb.h"

namespace gatherd::worker {

inline constexpr int kLanes = 4;
inline constexpr int kFirstLaneFd = 3;
inline constexpr int64_t kResultAreaBytes = int64_t{8} << 20;

// Raise it with any change to the messages or to what they mean. A worker's
// program may be replaced while its server runs, or come from `--worker`.
inline constexpr int kVersion = 1;

using BufferId = int64_t;

// Fail unless the message is whole, and of this version.
absl::StatusOr<Command> ParseCommand(const std::string& bytes);
absl::StatusOr<Reply> ParseReply(const std::string& bytes);

void WritePlan(const Plan& plan, PlanMessage& message);
Plan ReadPlan(const PlanMessage& message);  // Its tables are empty.

}  // namespace gatherd::worker

#endif  // GATHERD_SERVER_WORKER_PROTOCOL_H_
