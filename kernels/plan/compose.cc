#include "kernels/plan/compose.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/status.h"
#include "kernels/plan/evaluate.h"
#include "kernels/plan/parallel.h"

namespace gatherd {
namespace {

// A composed table this small is cheap, however small its parts were.
constexpr int64_t kCheapTableSize = 4096;

void AddScaled(const Formula& term, int64_t scale, Formula& sum) {
  sum.affine.constant += scale * term.affine.constant;
  for (int axis = 0; axis < Rank(sum.affine.strides); ++axis) {
    sum.affine.strides[axis] += scale * term.affine.strides[axis];
  }
  for (const Lookup& lookup : term.lookups) {
    sum.lookups.push_back(
        {lookup.table, lookup.position, scale * lookup.scale});
  }
}

Formula Substitute(const Affine& affine, const Selection& selection) {
  Formula result{{affine.constant, Dims(selection.shape.size())}};
  for (int axis = 0; axis < Rank(affine.strides); ++axis) {
    if (affine.strides[axis] != 0)
      AddScaled(selection.coordinates[axis], affine.strides[axis], result);
  }
  return result;
}

// `shape` with extent 1 on the axes that `formula` ignores.
Shape VaryingShape(const Formula& formula, Shape shape) {
  for (int axis = 0; axis < Rank(shape); ++axis) {
    if (formula.affine.strides[axis] == 0 && !formula.LooksUpAlong(axis))
      shape[axis] = 1;
  }
  return shape;
}

// Whether looking `lookup` up through `selection` needs a table that is larger
// than the tables that it replaces, as an outer product does.
bool BlowsUp(const Lookup& lookup, const Selection& selection) {
  const Formula position = Substitute(lookup.position, selection);
  if (position.lookups.empty()) return false;
  int64_t replaced = lookup.table.size();
  for (const Lookup& inner : position.lookups) replaced += inner.table.size();
  return ElementCount(VaryingShape(position, selection.shape)) >
         std::max(replaced, kCheapTableSize);
}

bool BlowsUp(const Formula& formula, const Selection& selection) {
  return std::ranges::any_of(formula.lookups, [&](const Lookup& lookup) {
    return BlowsUp(lookup, selection);
  });
}

// A slice only re-strides a table; an index array makes a new one.
absl::StatusOr<Lookup> Substitute(const Lookup& lookup,
                                  const Selection& selection,
                                  const MemoryPool& pool) {
  Formula position = Substitute(lookup.position, selection);
  if (position.lookups.empty())
    return Lookup{lookup.table, std::move(position.affine), lookup.scale};

  const Shape shape = VaryingShape(position, selection.shape);
  GATHERD_ASSIGN_OR_RETURN(const Tensor table,
                           Tensor::Allocate({DType::kInt64, shape}, pool));
  ParallelFor({0, ElementCount(shape)}, /*grain=*/1 << 13, [&](Range range) {
    const std::span entries =
        table.values<int64_t>().subspan(range.begin, range.size());
    Evaluate(position, shape, range.begin, entries);
    for (int64_t& entry : entries) entry = lookup.table[entry];
  });
  return Lookup{
      {table.buffer}, {.strides = RowMajorStrides(shape)}, lookup.scale};
}

// Keeps the promise that Affine makes, and turns lookups of a single entry into
// constants.
void FoldUnitAxes(const Shape& shape, Formula& formula) {
  const auto fold = [&](Dims& strides) {
    for (int axis = 0; axis < Rank(shape); ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
    return std::ranges::count(strides, 0) == Rank(strides);
  };
  fold(formula.affine.strides);
  for (auto lookup = formula.lookups.begin();
       lookup != formula.lookups.end();) {
    if (fold(lookup->position.strides)) {
      formula.affine.constant +=
          lookup->scale * lookup->table[lookup->position.constant];
      lookup = formula.lookups.erase(lookup);
    } else {
      ++lookup;
    }
  }
}

absl::StatusOr<Formula> Substitute(const Formula& formula,
                                   const Selection& selection,
                                   const MemoryPool& pool) {
  Formula result = Substitute(formula.affine, selection);
  for (const Lookup& lookup : formula.lookups) {
    GATHERD_ASSIGN_OR_RETURN(result.lookups.emplace_back(),
                             Substitute(lookup, selection, pool));
  }
  FoldUnitAxes(selection.shape, result);
  return result;
}

}  // namespace

Fused Compose(const Plan& input, Selection selection, const MemoryPool& pool) {
  GATHERD_ASSIGN_OR_RETURN(const int64_t bytes,
                           CheckedByteSize(input.type.dtype, selection.shape));
  TensorType type{input.type.dtype, selection.shape};
  if (bytes == 0) return Plan::Identity(std::move(type));
  if (input.mask) {
    GATHERD_ASSIGN_OR_RETURN(Buffer positions, input.mask->Expand(pool));
    Plan expanded = input;
    ReplaceMask(expanded, std::move(positions));
    return Compose(expanded, std::move(selection), pool);
  }

  for (Formula& coordinate : selection.coordinates)
    FoldUnitAxes(selection.shape, coordinate);
  const auto blows_up = [&](const Formula& formula) {
    return BlowsUp(formula, selection);
  };
  if (blows_up(input.offset) || std::ranges::any_of(input.guards, blows_up))
    return std::nullopt;

  GATHERD_ASSIGN_OR_RETURN(Formula offset,
                           Substitute(input.offset, selection, pool));
  Plan plan{std::move(type), std::move(offset)};
  for (const Formula& guard : input.guards) {
    GATHERD_ASSIGN_OR_RETURN(plan.guards.emplace_back(),
                             Substitute(guard, selection, pool));
  }
  return plan;
}

}  // namespace gatherd
