#ifndef GATHERD_KERNELS_CPU_GATHER_H_
#define GATHERD_KERNELS_CPU_GATHER_H_

#include <cstddef>
#include <string>

#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd::cpu {

// Writes the elements in `range` of the plan's output to `out`, which needs no
// alignment, and touches no byte beside them. Uses every core if the range is
// large enough to repay that. Cannot fail.
void Gather(const Plan& plan, const std::byte* source, Range range,
            std::byte* out);

// Says how Gather would run all of a plan that is not empty.
std::string NameKernel(const Plan& plan);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_GATHER_H_
