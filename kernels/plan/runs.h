// A plan as stretches of bytes, for those who need to know where it reads.

#ifndef GATHERD_KERNELS_PLAN_RUNS_H_
#define GATHERD_KERNELS_PLAN_RUNS_H_

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/plan/plan.h"

namespace gatherd {

// Bytes that are contiguous in both a plan's output and its source.
struct ByteRun {
  int64_t output;  // Counted from the start of the range.
  int64_t source;
  int64_t size;
};

// Calls `visit` with batches of the runs that make up `range` of the output, in
// order. Elements that a guard zeroes are in none.
void ForEachRun(const Plan& plan, Range range,
                absl::FunctionRef<void(std::span<const ByteRun>)> visit);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_RUNS_H_
