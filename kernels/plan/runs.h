// A plan as stretches of bytes, for those who need to know where it reads.

#ifndef GATHERD_KERNELS_PLAN_RUNS_H_
#define GATHERD_KERNELS_PLAN_RUNS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/plan/plan.h"

namespace gatherd {

// Bytes that are contiguous in both a plan's output and its source.
struct ByteRun {
  int64_t output;  // Counted from the start of the range.
  int64_t source;
  int64_t size;
};

// The runs of a plan without a pooling.
class Runs {
 public:
  explicit Runs(Plan plan);

  // Of a run, in elements, unless a range cuts it.
  int64_t length() const { return length_; }

  // Calls `visit` with batches of the runs that make up `range` of the output,
  // in order. Elements that a guard zeroes are in none.
  void Visit(Range range,
             absl::FunctionRef<void(std::span<const ByteRun>)> visit) const;

 private:
  Plan starts_;  // Has one element for each run.
  int64_t length_;
};

// A range of a plain gather, with no guards, that reads all which a kernel may.
struct Reads {
  Plan plan;
  Range range;
  std::vector<Formula> guards = {};  // Those that were taken from the plan.
  int64_t first_column = 0;          // Of a pooling's rows.
};

// For a range of any plan that is not empty.
Reads ReadsOf(const Plan& plan, Range range);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_RUNS_H_
