// A write is a plan run backwards: source[offset(i)] = values[i].

#ifndef GATHERD_KERNELS_PLAN_SCATTER_H_
#define GATHERD_KERNELS_PLAN_SCATTER_H_

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/op.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

struct Scatter {
  Plan where;      // It has no guards.
  Plan broadcast;  // Reads `values`, in the shape of `where`.
  Buffer values;
  std::optional<Alpha> alpha;  // If set, the values are added.
};

// Checks the values against the elements that `where` reads.
absl::StatusOr<Scatter> PlanScatter(Plan where, const Tensor& values,
                                    std::optional<Alpha> alpha);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_SCATTER_H_
