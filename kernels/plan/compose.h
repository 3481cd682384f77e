// Fusion. An op says where each of its output elements lies in its input;
// substituting that into the input's plan gives one plan for both.

#ifndef GATHERD_KERNELS_PLAN_COMPOSE_H_
#define GATHERD_KERNELS_PLAN_COMPOSE_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace gatherd {

// What an op picks from its input: out[i] = in[coordinates[0](i), ...].
struct Selection {
  Shape shape;
  // One per input axis, each with at most one lookup. They stay within that
  // axis at every i; if `shape` is empty, they are not read.
  std::vector<Formula> coordinates;
};

// The plan of an op applied to the output of another plan, or no plan if the op
// is valid but fusing it would cost more than it saves. The caller then
// computes the input and applies the op to Plan::Identity, which always fuses.
using Fused = absl::StatusOr<std::optional<Plan>>;

Fused Compose(const Plan& input, Selection selection, const MemoryPool& pool);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_COMPOSE_H_
