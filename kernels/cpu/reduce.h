// The arithmetic of a pooling, on rows that lie in memory.

#ifndef GATHERD_KERNELS_CPU_REDUCE_H_
#define GATHERD_KERNELS_CPU_REDUCE_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/dtype.h"

namespace gatherd::cpu {

// The sums of this many columns stay in the L1 cache.
inline constexpr int64_t kMostReducedColumns = 1024;

// Says where consecutive rows of a pooling lie.
struct RowBatch {
  const std::byte* base = nullptr;
  // From `base`, in elements. After the batch's own come `lookahead` more, of
  // rows that are only prefetched.
  const int64_t* offsets = nullptr;
  int64_t count = 0;
  int64_t lookahead = 0;
};

struct Reduction {
  const Pooling& pooling;
  Range bags;
  int64_t columns;
  // Gives a batch of at least one row, from row `first` on. It ends the last.
  absl::FunctionRef<RowBatch(int64_t first)> next_batch;
  std::byte* out;      // Needs no alignment.
  int64_t out_stride;  // From bag to bag, in elements.
};

void Reduce(DType dtype, const Reduction& reduction);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_REDUCE_H_
