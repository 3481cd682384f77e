#include "server/engine/value.h"

#include <algorithm>
#include <array>
#include <optional>

#include "server/shards/fetcher.h"

namespace gatherd {

Value Value::InSlot(TensorType type, const DeviceSlot& slot, Device& cpu) {
  Value value(std::move(type), slot.block, *slot.device);
  value.pass_.plan.offset.affine.constant =
      slot.offset / WidthOf(value.type().dtype);
  value.home_ = &cpu;
  return value;
}

Value Value::Zeros(TensorType type, Device& device) {
  // Longer than any float, so that it never passes for the tensor itself.
  alignas(16) static constexpr std::array<std::byte, 16> kZero = {};
  Value zeros(std::move(type), Storage::Create(Buffer::Borrow(kZero), device),
              device);
  std::ranges::fill(zeros.pass_.plan.offset.affine.strides, 0);
  return zeros;
}

Value Value::Then(Plan plan, std::span<const Value* const> indices,
                  Device& device) const {
  if (plan.pooling && plan.pooling->rows == 0)
    return Zeros(std::move(plan.type), device);
  // The planner takes tables over from the plan before, and uses an index where
  // it lies if it can. Those keep their Storage, and so their place on a
  // device.
  const auto pin = [&](const Buffer& table) {
    const auto holds = [&](const Snapshot& known) {
      return known.bytes().data() == table.data() &&
             known.size() == table.size();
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
  if (storage().outside_memory()) {
    result.pass_ = {pass_.device, std::move(plan), pass_.source};
    result.home_ = &device;
    return result;
  }
  result.pass_ = {&device, std::move(plan), pass_.source.On(device)};
  if (device.is_local()) return result;
  for (const Buffer& table : TablesOf(result.plan()))
    result.pass_.tables.push_back(pin(table));
  return result;
}

Task<absl::Status> Value::Compute(const MemoryPool& pool, TimeSlice& slice,
                                  const Requester& requester) {
  if (on_host()) co_return absl::OkStatus();
  co_return co_await CopyToHost(pool, slice, requester);
}

Task<absl::Status> Value::Freeze(const MemoryPool& pool, TimeSlice& slice,
                                 const Requester& requester) {
  std::optional<Snapshot> frozen =
      on_host() ? pass_.source.Frozen() : std::nullopt;
  if (!frozen) co_return co_await CopyToHost(pool, slice, requester);
  pass_.source = *std::move(frozen);
  co_return absl::OkStatus();
}

Task<absl::Status> Value::CopyToHost(const MemoryPool& pool, TimeSlice& slice,
                                     const Requester& requester) {
  co_await slice.Spend(pass_.cost() + CostOfBytes(type().byte_size()));
  GATHERD_CO_ASSIGN_OR_RETURN(
      const Tensor tensor, Tensor::Allocate(type(), pool, device().sharing()));
  Value result(tensor, device());
  if (storage().sharded() != nullptr) {
    Fetcher fetcher({&pass_}, pool, slice, requester);
    GATHERD_CO_RETURN_IF_ERROR(
        co_await fetcher.Run({0, plan().size()}, tensor.buffer));
  } else if (plan().size() > 0) {
    GATHERD_CO_RETURN_IF_ERROR(
        co_await device().Compute(pass_, result.pass_.source, requester));
  }
  pass_ = std::move(result.pass_);
  co_return absl::OkStatus();
}

Task<absl::Status> Value::ComputeWhereItIs(const MemoryPool& pool,
                                           TimeSlice& slice,
                                           const Requester& requester) {
  constexpr int64_t kFewBytes = 1 << 20;
  constexpr int kMaxDepth = 64;
  if (computed()) co_return absl::OkStatus();
  if (!device().is_local() && plan().size() > 0) {
    // A chain of recipes is followed by recursion, and must not hold more than
    // a copy would.
    Recipe recipe = ToRecipe();
    if (recipe.depth < kMaxDepth &&
        recipe.retained_bytes <= std::max(type().byte_size(), kFewBytes)) {
      absl::StatusOr<Value> result =
          co_await Follow(std::move(recipe), requester);
      if (result.ok()) pass_ = std::move(result->pass_);
      // The host still has a generation that the device has lost.
      if (ReasonOf(result.status()) != Reason::kGenerationLost)
        co_return result.status();
    }
  }
  co_return co_await Compute(pool, slice, requester);
}

Task<absl::StatusOr<Value>> Value::CheckedOnDevice(
    int64_t limit, const Requester& requester) const {
  Recipe recipe = ToRecipe();
  recipe.index_limit = limit;
  GATHERD_CO_ASSIGN_OR_RETURN(Value checked,
                              co_await Follow(std::move(recipe), requester));
  checked.index_bound()->Note(limit);
  co_return std::move(checked);
}

Recipe Value::ToRecipe() const {
  Recipe recipe{plan(), pass_.source.Unpinned(), {}, {}};
  for (const Snapshot& table : pass_.tables)
    recipe.tables.push_back(table.Unpinned());
  if (const auto* under =
          std::get_if<Recipe>(recipe.source.storage()->origin())) {
    recipe.depth = under->depth + 1;
    recipe.retained_bytes = under->retained_bytes + TableBytes(under->plan);
  }
  return recipe;
}

Task<absl::StatusOr<Value>> Value::Follow(Recipe recipe,
                                          const Requester& requester) const {
  Value result(type(),
               Storage::Create(type().byte_size(), std::move(recipe), device()),
               device());
  GATHERD_CO_RETURN_IF_ERROR(
      co_await device().Upload(result.pass_.source, requester));
  co_return std::move(result);
}

}  // namespace gatherd
