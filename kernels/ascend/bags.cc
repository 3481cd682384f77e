#include "kernels/ascend/bags.h"

#include <algorithm>
#include <limits>

#include "kernels/cpu/pool_rows.h"

namespace gatherd::ascend {
namespace {

// NOLINTNEXTLINE(bugprone-unchecked-optional-access): callers check.
const Pooling& PoolingOf(const Plan& plan) { return *plan.pooling; }

// At least one bag. More only while they are whole, and have at most `entries`
// rows and bags together.
Box FrontBags(const Plan& plan, Range range, int64_t entries) {
  const Pooling& pooling = PoolingOf(plan);
  const int64_t columns = plan.shape()[1];
  const int64_t first = range.begin / columns;
  const int64_t skip = range.begin % columns;
  const auto fits = [&](int64_t end) {
    return skip == 0 && end * columns <= range.end &&
           pooling.start(end) - pooling.start(first) + end - first <= entries;
  };
  int64_t end = first + 1;
  while (fits(end + 1)) ++end;
  return {{first, end},
          {pooling.start(first), pooling.start(end)},
          {skip, std::min(columns, skip + range.size())}};
}

// The starts of the box's bags and then their end, counted from its first row.
std::vector<int64_t> StartsIn(const Plan& plan, const Box& box) {
  std::vector<int64_t> starts(box.bags.size() + 1);
  for (int64_t bag = box.bags.begin; int64_t& start : starts)
    start = PoolingOf(plan).start(bag++) - box.rows.begin;
  return starts;
}

}  // namespace

std::optional<Step> LowerSums(const Plan& plan, int64_t source_size,
                              Range range) {
  const Pooling& pooling = PoolingOf(plan);
  if (plan.type.dtype != DType::kFloat32 || pooling.mode == BagMode::kMax)
    return std::nullopt;
  const int64_t columns = plan.shape()[1];
  const Box box = FrontBags(plan, range, kMaxSumEntries);
  // Without indices, the operator would leave its output unwritten.
  if (box.columns.size() < columns || box.rows.size() == 0 ||
      box.rows.size() >= kMaxSumEntries) {
    return std::nullopt;
  }
  Step step =
      LowerFront(RowsOf(plan, box.columns), source_size, box.elements());
  // The operator casts its indices to int32.
  if (step.op != Operator::kIndexSelect ||
      step.output_shape != Shape{box.rows.size(), columns} ||
      step.input_shape[0] > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  step.op = Operator::kEmbeddingBag;
  step.output_shape[0] = box.bags.size();
  step.starts = StartsIn(plan, box);
  if (pooling.weights) step.first_weight = box.rows.begin;
  return step;
}

void DivideSums(const Step& step, std::span<float> sums) {
  const int64_t columns = step.output_shape[1];
  for (int64_t bag = 0; bag < step.output_shape[0]; ++bag) {
    const int64_t rows = step.starts[bag + 1] - step.starts[bag];
    for (float& sum : sums.subspan(bag * columns, columns))
      sum /= static_cast<float>(std::max<int64_t>(rows, 1));
  }
}

Box FrontBox(const Plan& plan, Range range, int64_t bytes) {
  const int64_t elements = bytes / WidthOf(plan.type.dtype);
  Box box = FrontBags(plan, range, elements / plan.shape()[1]);
  const int64_t columns = elements / std::max<int64_t>(box.rows.size(), 1);
  box.columns.end =
      box.columns.begin + std::clamp<int64_t>(columns, 1, box.columns.size());
  return box;
}

std::vector<std::byte> ReduceBox(const Plan& plan, const Box& box,
                                 std::span<const std::byte> rows,
                                 std::span<const std::byte> weights) {
  const TensorType type{plan.type.dtype, {box.bags.size(), box.columns.size()}};
  std::vector<std::byte> result(type.byte_size());
  if (rows.empty()) return result;
  const std::vector<int64_t> starts = StartsIn(plan, box);
  Pooling pooling{PoolingOf(plan).mode, box.rows.size(),
                  Tensor::View(starts).buffer};
  if (!weights.empty()) pooling.weights = Buffer::Borrow(weights);
  const Dims strides = RowMajorStrides({box.rows.size(), box.columns.size()});
  cpu::PoolRows({.type = type, .offset = {{0, strides}}, .pooling = pooling},
                rows, {0, ElementCount(type.shape)}, result.data());
  return result;
}

}  // namespace gatherd::ascend
