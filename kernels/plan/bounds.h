#ifndef GATHERD_KERNELS_PLAN_BOUNDS_H_
#define GATHERD_KERNELS_PLAN_BOUNDS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/plan/plan.h"

namespace gatherd {

// Whether the server checks each plan. That takes a pass over its tables.
#if !defined(NDEBUG) || defined(__SANITIZE_ADDRESS__) || \
    defined(__SANITIZE_THREAD__)
inline constexpr bool kChecksPlans = true;
#else
inline constexpr bool kChecksPlans = false;
#endif

// Proves again what the planner promises: that the plan reads only within its
// tables, and within a source of that many elements. A failure is our own bug.
absl::Status CheckBounds(const Plan& plan, int64_t source_elements);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_BOUNDS_H_
