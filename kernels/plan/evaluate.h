#ifndef GATHERD_KERNELS_PLAN_EVALUATE_H_
#define GATHERD_KERNELS_PLAN_EVALUATE_H_

#include <cstdint>
#include <span>

#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd {

// Fills `values` with those of `formula` at the elements of `shape`, in
// row-major order from element number `first` on. `shape` has at least one
// axis.
void Evaluate(const Formula& formula, const Shape& shape, int64_t first,
              std::span<int64_t> values);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_EVALUATE_H_
