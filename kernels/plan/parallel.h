#ifndef GATHERD_KERNELS_PLAN_PARALLEL_H_
#define GATHERD_KERNELS_PLAN_PARALLEL_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "kernels/tensor/shape.h"

namespace gatherd {

// Cuts `range` into pieces of `grain` items, the last perhaps shorter, and
// calls `body` on runs of them from several threads. With fewer than four
// pieces it stays on this thread, since waking another would cost more than it
// saves. Calls may nest, also under a lock: a thread that waits for one takes
// no work from those around it.
void ParallelFor(Range range, int64_t grain,
                 absl::FunctionRef<void(Range)> body);

// While it lives, ParallelFor uses no more than that many threads in all.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();

 private:
  struct Control;

  std::unique_ptr<Control> control_;
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_PARALLEL_H_
