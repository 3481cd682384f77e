#include "kernels/plan/parallel.h"

#include <algorithm>

#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/global_control.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/task_arena.h"

namespace gatherd {

void ParallelFor(Range range, int64_t grain,
                 absl::FunctionRef<void(Range)> body) {
  const int64_t pieces = (range.size() + grain - 1) / grain;
  if (pieces < 4) {
    if (pieces > 0) body(range);
    return;
  }
  const auto run_pieces = [&](const tbb::blocked_range<int64_t>& run) {
    body({range.begin + run.begin() * grain,
          std::min(range.begin + run.end() * grain, range.end)});
  };
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(tbb::blocked_range<int64_t>(0, pieces), run_pieces);
  });
}

struct ThreadLimit::Control : tbb::global_control {
  using global_control::global_control;
};

ThreadLimit::ThreadLimit(int threads)
    : control_(std::make_unique<Control>(Control::max_allowed_parallelism,
                                         threads)) {}

ThreadLimit::~ThreadLimit() = default;

}  // namespace gatherd
