#ifndef GATHERD_SERVER_ENGINE_STEP_H_
#define GATHERD_SERVER_ENGINE_STEP_H_

#include <span>

#include "absl/strings/string_view.h"
#include "gatherd/v1/gatherd.pb.h"
#include "kernels/plan/compose.h"
#include "server/engine/value.h"

namespace gatherd {

// "index", "tril" and so on.
absl::string_view OpName(const v1::Step& step);

// Hands a step to the planner. The values that it refers to exist, and those
// that it uses as an index are computed.
Fused PlanStep(const v1::Step& step, std::span<const Value> values,
               const MemoryPool& pool);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_STEP_H_
