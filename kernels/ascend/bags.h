// Cuts a plan that has a pooling into parts for the NPU and for the host.
//
// aclnnEmbeddingBag has the arithmetic of Pooling only where it sums float32:
// docs/ascend.md lists the differences. For the rest, the NPU gathers a box of
// rows at a time, and the host reduces it.

#ifndef GATHERD_KERNELS_ASCEND_BAGS_H_
#define GATHERD_KERNELS_ASCEND_BAGS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/ascend/lower.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd::ascend {

// The most rows and bags that a kEmbeddingBag step has together. The operator
// keeps a core's share of the starts in that core's small buffer.
inline constexpr int64_t kMaxSumEntries = int64_t{1} << 16;

// The step that sums the whole bags at the front of `range`, if the operator
// can. For a mean, DivideSums must follow.
std::optional<Step> LowerSums(const Plan& plan, int64_t source_size,
                              Range range);

void DivideSums(const Step& step, std::span<float> sums);

// Whole bags, or some columns of one bag, with the rows that they reduce.
struct Box {
  Range bags;
  Range rows;
  Range columns;

  // Its part of the output of RowsOf(plan, columns).
  Range elements() const {
    return {rows.begin * columns.size(), rows.end * columns.size()};
  }
};

// The box at the front of `range`. Its rows take at most `bytes`, unless one
// column of one bag is larger.
Box FrontBox(const Plan& plan, Range range, int64_t bytes);

// The box's part of the output, from its rows and their weights, if any.
std::vector<std::byte> ReduceBox(const Plan& plan, const Box& box,
                                 std::span<const std::byte> rows,
                                 std::span<const std::byte> weights);

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_BAGS_H_
