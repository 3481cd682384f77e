#include "server/engine/value.h"

namespace gatherd {

Value Value::Then(Plan plan, std::span<const Value* const> indices,
                  Device& device) const {
  // The planner takes tables over from the plan before, and uses an index where
  // it lies if it can. Those keep their Storage, and so their place on a
  // device.
  const auto pin = [&](const Buffer& table) {
    const auto holds = [&](const Snapshot& known) {
      return known.bytes().data() == table.data() &&
             known.bytes().size() == table.size();
    };
    for (const Snapshot& earlier : pass_.tables) {
      if (holds(earlier)) return earlier.On(device);
    }
    for (const Value* index : indices) {
      if (holds(index->pass_.source)) return index->pass_.source.On(device);
    }
    return Storage::Create(table, device);
  };
  Value result;
  result.pass_ = {&device, std::move(plan), pass_.source.On(device)};
  if (device.is_local()) return result;
  for (const Buffer& table : TablesOf(result.plan()))
    result.pass_.tables.push_back(pin(table));
  return result;
}

Task<absl::Status> Value::Compute(const MemoryPool& pool, TimeSlice& slice,
                                  const std::stop_token& stop) {
  if (computed()) co_return absl::OkStatus();
  co_await slice.Spend(pass_.cost() + CostOfBytes(type().byte_size()));
  GATHERD_CO_ASSIGN_OR_RETURN(
      const Tensor tensor, Tensor::Allocate(type(), pool, device().sharing()));
  Value result(tensor, device());
  if (plan().size() > 0) {
    GATHERD_CO_RETURN_IF_ERROR(
        co_await device().Compute(pass_, result.pass_.source, stop));
  }
  *this = std::move(result);
  co_return absl::OkStatus();
}

}  // namespace gatherd
