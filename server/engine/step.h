#ifndef GATHERD_SERVER_ENGINE_STEP_H_
#define GATHERD_SERVER_ENGINE_STEP_H_

#include <span>

#include "kernels/plan/compose.h"
#include "server/engine/program.h"
#include "server/engine/value.h"

namespace gatherd {

// Validates a step and composes it onto its data's plan. Its indices have been
// computed.
Fused PlanStep(const Step& step, std::span<const Value> values,
               const MemoryPool& pool);

// How long that takes, for the indices and tables that it must read.
Cost CostOfPlanning(const Step& step, std::span<const Value> values);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_STEP_H_
