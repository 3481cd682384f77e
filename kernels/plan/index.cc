// The second half of `index`: broadcasts a resolved key's arrays, checks their
// values and lays out the result.

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/plan/indices.h"
#include "kernels/plan/key.h"
#include "kernels/plan/ops.h"

namespace gatherd {
namespace {

using Array = ResolvedKey::Array;

absl::StatusOr<Shape> Broadcast(const std::vector<Array>& arrays) {
  Shape common;
  for (const Array& array : arrays) {
    Shape next = common;
    next.insert(next.begin(), std::max(Rank(array.shape) - Rank(next), 0), 1);
    int64_t* extent = next.data() + Rank(next) - Rank(array.shape);
    for (const int64_t own : array.shape) {
      if (*extent == 1) *extent = own;
      if (own != 1 && own != *extent) {
        return InvalidKeyError(absl::StrCat(
            "key[", array.item, "] selects shape ", FormatShape(array.shape),
            ", which does not broadcast with the shape ", FormatShape(common),
            " of the arrays before it"));
      }
      ++extent;
    }
    common = std::move(next);
  }
  return common;
}

// Selects with everything but the arrays, whose axes take the shape `common`.
Selection SelectWalks(const ResolvedKey& key, const Shape& common) {
  Selection selection;
  for (const ResolvedKey::Walk& walk : key.walks)
    selection.shape.push_back(walk.extent);
  selection.shape.insert(selection.shape.begin() + key.arrays_at,
                         common.begin(), common.end());
  selection.coordinates.reserve(key.origin.size());
  for (const int64_t origin : key.origin) {
    selection.coordinates.push_back({{origin, Dims(selection.shape.size())}});
  }
  for (int n = 0; const ResolvedKey::Walk& walk : key.walks) {
    const int output_axis = n < key.arrays_at ? n : n + Rank(common);
    if (walk.axis)
      selection.coordinates[*walk.axis].affine.strides[output_axis] = walk.step;
    ++n;
  }
  return selection;
}

// Splits the flat positions of a mask's true cells into one table per axis.
absl::StatusOr<std::vector<Table>> SplitByAxis(Buffer positions,
                                               const Shape& shape,
                                               const MemoryPool& pool) {
  const int64_t size = positions.size();
  auto* rest = reinterpret_cast<int64_t*>(positions.data());
  std::vector<Table> tables(shape.size());
  tables[0].buffer = std::move(positions);
  const int64_t count = tables[0].size();
  for (int axis = Rank(shape) - 1; axis > 0; --axis) {
    GATHERD_ASSIGN_OR_RETURN(tables[axis].buffer, pool.Allocate(size));
    auto* table = reinterpret_cast<int64_t*>(tables[axis].buffer.data());
    const int64_t extent = shape[axis];
    // The positions ascend, so only the first in each row needs a division.
    for (int64_t n = 0, row = 0; n < count; ++n) {
      if (rest[n] - row * extent >= extent) row = rest[n] / extent;
      table[n] = rest[n] - row * extent;
      rest[n] = row;
    }
  }
  return tables;
}

// Checks `array`, and looks the coordinates of its axes up at `position`.
absl::Status AddLookups(const Array& array, const Affine& position,
                        const Plan& input, const MemoryPool& pool,
                        IndexBound* bound, std::span<Formula> coordinates) {
  if (array.tensor == nullptr) return absl::OkStatus();
  if (!array.mask) {
    const IndexedAxis axis{.dim = array.axis,
                           .size = input.shape()[array.axis],
                           .key_item = array.item};
    GATHERD_ASSIGN_OR_RETURN(Table table,
                             CheckIndices(*array.tensor, axis, pool, bound));
    coordinates[array.axis].lookups.push_back({std::move(table), position});
    return absl::OkStatus();
  }
  GATHERD_ASSIGN_OR_RETURN(Buffer positions, array.mask->Expand(pool));
  Shape shape = array.tensor->shape();
  int axis = array.axis;
  // In contiguous data, the last axis that has a stride reaches all the cells.
  if (input.IsIdentity()) {
    while (Rank(shape) > 1 && shape.back() == 1) shape.pop_back();
    axis += Rank(shape) - 1;
    shape = {ElementCount(shape)};
  }
  GATHERD_ASSIGN_OR_RETURN(std::vector<Table> tables,
                           SplitByAxis(std::move(positions), shape, pool));
  for (Table& table : tables)
    coordinates[axis++].lookups.push_back({std::move(table), position});
  return absl::OkStatus();
}

// Whether the key is a mask over the leading axes that keeps the others whole.
bool IsPlainMask(const ResolvedKey& key, const Shape& input) {
  if (key.arrays.size() != 1 || !key.arrays[0].mask ||
      key.arrays[0].axis != 0 || key.arrays_at != 0) {
    return false;
  }
  int axis = Rank(key.arrays[0].tensor->shape());
  for (const ResolvedKey::Walk& walk : key.walks) {
    if (walk.axis != axis || walk.step != 1 || walk.extent != input[axis])
      return false;
    ++axis;
  }
  return axis == Rank(input);
}

Plan PlanPlainMask(TensorType type, std::optional<Mask> mask) {
  Plan plan = Plan::Identity(std::move(type));
  if (plan.size() == 0) return plan;
  plan.offset.affine.strides[0] = plan.size() / plan.shape()[0];
  plan.mask = std::move(mask);
  return plan;
}

}  // namespace

Fused PlanIndex(const Plan& input, std::span<const TensorKeyItem> key,
                Convention convention, const MemoryPool& pool,
                IndexBound* bound) {
  GATHERD_ASSIGN_OR_RETURN(const ResolvedKey resolved,
                           ResolveKey(input.shape(), key, convention, pool));
  GATHERD_ASSIGN_OR_RETURN(const Shape common, Broadcast(resolved.arrays));
  Selection selection = SelectWalks(resolved, common);

  if (IsPlainMask(resolved, input.shape()) && input.IsIdentity()) {
    return PlanPlainMask({input.type.dtype, std::move(selection.shape)},
                         resolved.arrays[0].mask);
  }
  // Arrays that broadcast to nothing are never read, so any value is allowed.
  if (std::ranges::contains(common, 0))
    return Compose(input, std::move(selection), pool);

  for (const Array& array : resolved.arrays) {
    Affine position{.strides = Dims(selection.shape.size())};
    const int first_axis =
        resolved.arrays_at + Rank(common) - Rank(array.shape);
    std::ranges::copy(RowMajorStrides(array.shape),
                      position.strides.begin() + first_axis);
    GATHERD_RETURN_IF_ERROR(
        AddLookups(array, position, input, pool, bound, selection.coordinates));
  }
  return Compose(input, std::move(selection), pool);
}

}  // namespace gatherd
