// Checks index values, before any kernel sees them.

#ifndef GATHERD_KERNELS_PLAN_INDICES_H_
#define GATHERD_KERNELS_PLAN_INDICES_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/plan/table.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// The axis that an index addresses.
struct IndexedAxis {
  int dim = 0;
  int64_t size = 0;
  bool wraps = true;  // Whether a negative index counts from the end.
  // Messages say key[n] if set, else "index".
  std::optional<int> key_item = std::nullopt;
};

// Returns `index` as a position in [0, size), or OUT_OF_RANGE.
absl::StatusOr<int64_t> CheckIndex(int64_t index, const IndexedAxis& axis);

// Does the same for a tensor of any integer dtype, and names the first bad
// element. The table shares the tensor's buffer if it can. It is a copy if the
// dtype or a value must change, or if a client can still write to that buffer.
absl::StatusOr<Table> CheckIndices(const Tensor& indices,
                                   const IndexedAxis& axis,
                                   const MemoryPool& pool);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_INDICES_H_
