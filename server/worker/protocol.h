// What the server and a worker say to each other.
//
//   WORKER probe
//     prints "KIND COUNT", or "KIND 0 why there is no device", and ends.
//   WORKER serve ORDINAL MEMORY_LIMIT SERVER_PID
//     serves one device. Descriptors 3 and up are its lanes: sockets that each
//     carry one command at a time, for a thread with a stream of its own.
//
// Tensor bytes never cross a socket. A command brings a memfd along, and
// results appear in the lane's result area. Both ends come from one build.

#ifndef GATHERD_SERVER_WORKER_PROTOCOL_H_
#define GATHERD_SERVER_WORKER_PROTOCOL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/plan/plan.h"

namespace gatherd::worker {

inline constexpr int kLanes = 4;
inline constexpr int kFirstLaneFd = 3;
inline constexpr int64_t kResultAreaBytes = int64_t{8} << 20;

// Names a buffer, and is never reused, not even by the next worker. 0 is none.
using BufferId = int64_t;

struct Command {
  enum class Kind : uint8_t {
    kOpen,      // The first on each lane; brings the result area.
    kFree,      // Does nothing but `frees`.
    kAllocate,  // Brings the memfd that will be `buffer`'s host copy.
    kUpload,    // The same, and copies its bytes to the device.
    kRun,       // Runs `range` of `plan` over `buffer`.
    kName,      // Writes the name of the kernel for that, as a C string.
  };

  Kind kind = Kind::kFree;
  BufferId buffer = 0;
  int64_t size = 0;  // Of the memfd's bytes.

  Plan plan = {};  // Its tables do not travel; `tables` names them.
  std::vector<BufferId> tables = {};
  Range range = {};
  BufferId keep = 0;

  // Any command first frees these. Those that the worker lacks are ignored.
  std::vector<BufferId> frees = {};
};

struct MemoryReport {
  int64_t sequence = 0;  // Orders the reports of different lanes.
  int64_t used = 0;
  int64_t limit = 0;
};

struct Reply {
  absl::Status status;  // As kernels/backend/backend.h defines it.
  MemoryReport memory = {};
};

std::string Encode(Command command);
std::string Encode(Reply reply);
Command DecodeCommand(absl::string_view bytes);
Reply DecodeReply(absl::string_view bytes);

}  // namespace gatherd::worker

#endif  // GATHERD_SERVER_WORKER_PROTOCOL_H_
