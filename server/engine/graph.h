// What the shape of a request alone says: who reads each value, and so which
// values fuse into their readers. docs/programs.md states the rule.

#ifndef GATHERD_SERVER_ENGINE_GRAPH_H_
#define GATHERD_SERVER_ENGINE_GRAPH_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/program.h"

namespace gatherd {

// Why a step's result gets a pass of its own. Of several reasons, the last
// counts.
enum class Boundary : uint8_t {
  kNone,
  kShared,
  kLeavesScope,
  kPooled,
  kOutput,
  kIndex,
  // Only planning finds these.
  kChangesDevice,
  kTooCostly,
};

struct Uses {
  int count = 0;  // By steps, outputs and writes.
  Boundary boundary = Boundary::kNone;

  // Whether the value must exist whole. A lone output is computed as it leaves.
  bool needs_tensor() const {
    return boundary != Boundary::kNone &&
           (boundary != Boundary::kOutput || count > 1);
  }
};

// One entry per value. Each is decided from all of its readers at once, which
// is what merges a scope whole. References to values that do not exist are
// skipped here and reported by the planner, in step order.
std::vector<Uses> CountUses(const Program& program);

// Fails, naming them, if scopes depend on each other in a cycle.
absl::Status CheckScopes(const Program& program);

// For each step, the first step of its scope, or itself if it has none.
std::vector<int> FirstInScope(const Program& program);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_GRAPH_H_
