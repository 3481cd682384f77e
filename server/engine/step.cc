#include "server/engine/step.h"

#include <utility>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "kernels/plan/ops.h"

namespace gatherd {
namespace {

using TensorKey = absl::InlinedVector<TensorKeyItem, 2>;

TensorKey KeyOf(const Step& step, std::span<const Value> values) {
  const Overloaded with_tensors{
      [&](ValueNumber array) -> TensorKeyItem {
        return values[array.number].tensor();
      },
      [](const auto& item) -> TensorKeyItem { return item; }};
  TensorKey key;
  key.reserve(step.key.size());
  for (const auto& item : step.key)
    key.push_back(std::visit(with_tensors, item));
  return key;
}

}  // namespace

Fused PlanStep(const Step& step, std::span<const Value> values,
               const MemoryPool& pool) {
  const Plan& input = values[step.data].plan();
  switch (step.op) {
    case Op::kIndex:
      return PlanIndex(input, KeyOf(step, values), step.convention, pool,
                       step.OnlyIndex()
                           .transform([&](uint32_t index) {
                             return values[index].index_bound();
                           })
                           .value_or(nullptr));
    case Op::kIndexSelect:
      return PlanIndexSelect(input, step.dim, values[step.index].tensor(),
                             step.convention, pool,
                             values[step.index].index_bound());
    case Op::kGather:
      return PlanGather(input, step.dim, values[step.index].tensor(),
                        step.convention, pool,
                        values[step.index].index_bound());
    case Op::kTril:
      return PlanTriangle(input, Triangle::kLower, step.diagonal, pool);
    case Op::kTriu:
      return PlanTriangle(input, Triangle::kUpper, step.diagonal, pool);
    case Op::kEmbeddingBag:
      return PlanEmbeddingBag(input, step.bags.Transform([&](uint32_t array) {
        return values[array].tensor();
      }),
                              pool, values[step.bags.indices].index_bound());
  }
  std::unreachable();
}

std::optional<int64_t> LimitForDeviceCheck(const Step& step,
                                           std::span<const Value> values) {
  const std::optional<uint32_t> number = step.OnlyIndex();
  if (!number) return std::nullopt;
  const TensorType& index = values[*number].type();
  const Plan& data = values[step.data].plan();
  const int64_t rank = Rank(data.shape());
  const int64_t dim = step.op == Op::kIndex ? 0 : step.dim;
  // The planner converts other dtypes, folds a single entry into a constant,
  // and reads the index to compose it with the data's own tables.
  if ((index.dtype != DType::kInt32 && index.dtype != DType::kInt64) ||
      ElementCount(index.shape) < 2 || !TablesOf(data).empty() || dim < -rank ||
      dim >= rank)
    return std::nullopt;
  return data.shape()[dim < 0 ? dim + rank : dim];
}

Cost CostOfPlanning(const Step& step, std::span<const Value> values) {
  Cost cost{5};
  step.ForEachIndex([&](uint32_t index) {
    if (!values[index].on_host()) return;
    const TensorType& type = values[index].type();
    // A mask may become a table of 64-bit positions.
    cost +=
        CostOfBytes(type.byte_size()) * (type.dtype == DType::kBool ? 4 : 1);
  });
  if (step.op == Op::kEmbeddingBag) {
    // Each bag gets a start, even if indices without columns take no bytes.
    const Shape& bags =
        values[step.bags.offsets.value_or(step.bags.indices)].type().shape;
    if (!bags.empty()) cost += 8 * CostOfBytes(bags.front());
  }
  const Plan& input = values[step.data].plan();
  cost += CostOfBytes(TableBytes(input));
  if (input.mask) cost += CostOfBytes(8 * input.mask->true_count());
  return cost;
}

}  // namespace gatherd
