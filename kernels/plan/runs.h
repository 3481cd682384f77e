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

// Calls `visit` with batches of the runs that make up `range` of a gather's
// output, in order. Elements that a guard zeroes are in none.
void ForEachRun(const Plan& plan, Range range,
                absl::FunctionRef<void(std::span<const ByteRun>)> visit);

// The same for any plan, for those who only ask where a kernel may read: it
// gives a pooling's rows, and ignores guards. Only the runs' `source` and
// `size` count.
void ForEachRead(const Plan& plan, Range range,
                 absl::FunctionRef<void(std::span<const ByteRun>)> visit);

// The size of those runs, unless a range cuts them.
int64_t BytesPerRead(const Plan& plan);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_RUNS_H_
