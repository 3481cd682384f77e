// What the server and a worker say to each other.
//
//   WORKER census
//     sends a Census on descriptor 3, and ends. Standard output would not do,
//     since vendors print warnings there.
//   WORKER probe
//     prints the same for people: "KIND COUNT", and why if that is 0.
//   WORKER serve ORDINAL MEMORY_LIMIT SERVER_PID
//     serves one device, which it opens at its first command. Descriptors 3 and
//     up are its lanes: sockets that each carry one command at a time, for a
//     thread with a stream of its own.
//
// Tensor bytes never cross a socket. They lie in the lane's area, or in a memfd
// that some command has brought along. worker.proto has the messages.

#ifndef GATHERD_SERVER_WORKER_PROTOCOL_H_
#define GATHERD_SERVER_WORKER_PROTOCOL_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/plan/plan.h"
#include "worker.pb.h"

namespace gatherd::worker {

inline constexpr int kLanes = 4;
inline constexpr int kFirstLaneFd = 3;

// A lane's area starts with room for results. Operands come after that.
inline constexpr int64_t kAreaResultBytes = int64_t{4} << 20;
inline constexpr int64_t kAreaBytes = kAreaResultBytes + kMaxAreaOperandBytes;

// How long either end of a lane may spin before it sleeps.
inline constexpr std::chrono::microseconds kSpinTime{250};

// Raise it with any change to the messages or to what they mean. A worker's
// program may be replaced while its server runs, or come from `--worker`.
inline constexpr int kVersion = 4;

using BufferId = int64_t;

// Fail unless the message is whole, and of this version.
absl::StatusOr<Command> ParseCommand(const std::string& bytes);
absl::StatusOr<Reply> ParseReply(const std::string& bytes);
absl::StatusOr<Census> ParseCensus(const std::string& bytes);

void WritePlan(const Plan& plan, PlanMessage& message);
Plan ReadPlan(const PlanMessage& message);  // Its tables are empty.

}  // namespace gatherd::worker

#endif  // GATHERD_SERVER_WORKER_PROTOCOL_H_
