#include "server/engine/step.h"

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
      return PlanIndex(input, KeyOf(step, values), step.convention, pool);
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
  }
  __builtin_unreachable();
}

Cost CostOfPlanning(const Step& step, std::span<const Value> values) {
  Cost cost{5};
  step.ForEachIndex([&](uint32_t index) {
    const TensorType& type = values[index].type();
    // A mask may become a table of 64-bit positions.
    cost +=
        CostOfBytes(type.byte_size()) * (type.dtype == DType::kBool ? 4 : 1);
  });
  const Plan& input = values[step.data].plan();
  cost += CostOfBytes(TableBytes(input));
  if (input.mask) cost += CostOfBytes(8 * input.mask->true_count());
  return cost;
}

}  // namespace gatherd
