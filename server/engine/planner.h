#ifndef GATHERD_SERVER_ENGINE_PLANNER_H_
#define GATHERD_SERVER_ENGINE_PLANNER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/change.h"
#include "server/engine/explainer.h"
#include "server/engine/graph.h"
#include "server/engine/job_context.h"
#include "server/engine/value.h"

namespace gatherd {

struct PlannedProgram {
  std::vector<Value> outputs;
  std::vector<PlannedWrite> writes;
};

// Validates and plans the steps in order, and then the writes. It
// computes those that cannot fuse into their readers, and leaves the rest for
// whoever reads the outputs. `explainer` may be null.
Task<absl::StatusOr<PlannedProgram>> PlanProgram(JobContext& job,
                                                 std::vector<Value> inputs,
                                                 std::vector<Uses> uses,
                                                 Explainer* explainer);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_PLANNER_H_
