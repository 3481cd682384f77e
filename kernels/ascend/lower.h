// Turns a range of a plan into calls of the vendor's operators.

#ifndef GATHERD_KERNELS_ASCEND_LOWER_H_
#define GATHERD_KERNELS_ASCEND_LOWER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd::ascend {

// Dropped cells read this element, so a source must have a zero in front of it.
inline constexpr int64_t kZeroElement = -1;

// The most entries that the indices of a step have together.
inline constexpr int64_t kMaxStepIndices = int64_t{1} << 18;

enum class Operator : uint8_t {
  kIndexSelect,
  kIndex,
  kTril,
  kTriu,
  kEmbeddingBag
};

// One operator call, in elements. Its tensors are never empty, and always
// contiguous: the vendor would first copy a strided one whole.
struct Step {
  // The entries of TablesOf(plan)[table] from `first` on.
  struct TableSlice {
    int table = 0;
    int64_t first = 0;
  };

  int64_t index_count() const {
    return starts.empty() ? output_shape[0] : starts.back();
  }

  Operator op = Operator::kIndexSelect;
  int64_t input_first = 0;  // Where in the source the input starts.
  Shape input_shape;
  Shape output_shape;

  // kIndexSelect and kIndex take the input's leading axes at index_count()
  // positions, and keep its last axis. The positions were either computed for
  // this step, or are in the plan's tables, one per axis.
  std::vector<int64_t> positions = {};
  std::vector<TableSlice> tables = {};
  int64_t index_width = sizeof(int64_t);

  int64_t diagonal = 0;  // Of kTril and kTriu.

  // kEmbeddingBag selects rows as kIndexSelect does, and sums those between
  // each start and the next. Any weights are in the last of the plan's tables.
  std::vector<int64_t> starts = {};
  std::optional<int64_t> first_weight = std::nullopt;
};

// The step that computes the front of `range`, which is not empty, from a
// source of `source_size` elements. The plan has no pooling. Pure; its cost
// grows with the range alone.
Step LowerFront(const Plan& plan, int64_t source_size, Range range);

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_LOWER_H_
