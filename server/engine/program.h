#ifndef GATHERD_SERVER_ENGINE_PROGRAM_H_
#define GATHERD_SERVER_ENGINE_PROGRAM_H_

#include <vector>

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/engine.h"
#include "server/engine/explainer.h"
#include "server/engine/graph.h"
#include "server/engine/value.h"

namespace gatherd {

// Validates the steps in order and composes them, computing only the values
// that cannot be fused into their reader. Returns one value per output; the
// outputs must refer to values that exist. `uses` is CountUses(request).
// `explainer` may be null.
absl::StatusOr<std::vector<Value>> PlanProgram(
    const v1::RunRequest& request, std::vector<Value> inputs,
    std::vector<Uses> uses, const Engine& engine, Explainer* explainer,
    const Cancellation& cancellation);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_PROGRAM_H_
