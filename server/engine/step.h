#ifndef GATHERD_SERVER_ENGINE_STEP_H_
#define GATHERD_SERVER_ENGINE_STEP_H_

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/plan/compose.h"
#include "server/engine/program.h"
#include "server/engine/value.h"

namespace gatherd {

// Validates a step and composes it onto its data's plan. Its indices have been
// computed.
Fused PlanStep(const Step& step, std::span<const Value> values,
               const MemoryPool& pool);

// What the step's only index must stay below, if planning the step needs to
// know no more about its values than that.
std::optional<int64_t> LimitForDeviceCheck(const Step& step,
                                           std::span<const Value> values);

// How long PlanStep takes, for the indices and tables that it must read.
Cost CostOfPlanning(const Step& step, std::span<const Value> values);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_STEP_H_
