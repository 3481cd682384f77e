// The ops other than index and embedding_bag, whose longer rules have files of
// their own.

#include "kernels/plan/ops.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/plan/indices.h"
#include "kernels/plan/key.h"

namespace gatherd {
namespace {

Selection SelectAll(const Shape& shape) {
  Selection selection{shape,
                      {shape.size(), Formula{{.strides = Dims(shape.size())}}}};
  for (int axis = 0; axis < Rank(shape); ++axis)
    selection.coordinates[axis].affine.strides[axis] = 1;
  return selection;
}

// Of two parallel cuts only the stricter matters. Returns false if there is no
// room.
bool AddGuard(Affine guard, std::vector<Formula>& guards) {
  for (Formula& other : guards) {
    if (!other.lookups.empty() || other.affine.strides != guard.strides)
      continue;
    other.affine.constant = std::max(other.affine.constant, guard.constant);
    return true;
  }
  if (std::ssize(guards) == kMaxGuards) return false;
  guards.push_back({std::move(guard)});
  return true;
}

// Only NumPy lets an index of index_select or gather count from the end.
absl::StatusOr<Table> CheckSelected(const Tensor& index, IndexedAxis axis,
                                    Convention convention,
                                    const MemoryPool& pool, IndexBound* bound) {
  axis.wraps = convention == Convention::kNumpy;
  absl::StatusOr<Table> table = CheckIndices(index, axis, pool, bound);
  if (convention != Convention::kBoth || !absl::IsOutOfRange(table.status()))
    return table;
  GATHERD_RETURN_IF_ERROR(
      CheckSelected(index, axis, Convention::kNumpy, pool, bound).status());
  return ConventionsDiffer("whether a negative index counts from the end");
}

absl::Status CheckHoldsIntegers(const Tensor& index) {
  if (IsInteger(index.dtype())) return absl::OkStatus();
  return InvalidKeyError(absl::StrCat("index has dtype ", NameOf(index.dtype()),
                                      ", but must hold integers"));
}

// A 0-d tensor acts as a single element on one axis.
Shape AtLeastOneAxis(const Shape& shape) {
  return shape.empty() ? Shape{1} : shape;
}

absl::StatusOr<int> CheckDim(int64_t dim, const Shape& shape) {
  const int rank = std::max(Rank(shape), 1);
  if (dim >= -rank && dim < rank)
    return static_cast<int>(dim < 0 ? dim + rank : dim);
  return InvalidKeyError(absl::StrCat("dim is ", dim, ", but must lie in [",
                                      -rank, ", ", rank - 1, "] for shape ",
                                      FormatShape(shape)));
}

absl::Status Misfit(const Shape& index, const Shape& input,
                    absl::string_view rule) {
  return InvalidKeyError(absl::StrCat("index has shape ", FormatShape(index),
                                      " and the input ", FormatShape(input),
                                      ", but ", rule));
}

// The result's shape under PyTorch's rules.
absl::StatusOr<Shape> ShapeOfGather(const Shape& input, int axis,
                                    const Shape& index) {
  if (ElementCount(index) == 0) return index;
  const Shape ours = AtLeastOneAxis(index);
  const Shape theirs = AtLeastOneAxis(input);
  if (Rank(ours) != Rank(theirs))
    return Misfit(index, input, "their ranks must be equal");
  for (int other = 0; other < Rank(ours); ++other) {
    if (other != axis && ours[other] > theirs[other])
      return Misfit(index, input,
                    absl::StrCat("the index must be no longer in dim ", other));
  }
  return index;
}

// The result's shape under NumPy's rules.
absl::StatusOr<Shape> ShapeOfTakeAlongAxis(const Shape& input, int axis,
                                           const Shape& index) {
  if (Rank(index) != Rank(input) || input.empty())
    return Misfit(index, input, "their ranks must be equal, and at least 1");
  Shape shape = index;
  for (int other = 0; other < Rank(shape); ++other) {
    if (other == axis || input[other] == 1) continue;
    if (index[other] != 1 && index[other] != input[other])
      return Misfit(index, input,
                    absl::StrCat("they must broadcast in dim ", other));
    shape[other] = input[other];
  }
  return shape;
}

absl::StatusOr<Shape> GatheredShape(const Shape& input, int axis,
                                    const Shape& index, Convention convention) {
  if (convention == Convention::kTorch)
    return ShapeOfGather(input, axis, index);
  absl::StatusOr<Shape> shape = ShapeOfTakeAlongAxis(input, axis, index);
  if (convention == Convention::kNumpy) return shape;
  const absl::StatusOr<Shape> other = ShapeOfGather(input, axis, index);
  if (shape.ok() == other.ok() && (!shape.ok() || *shape == *other))
    return shape;
  return ConventionsDiffer("an index whose shape is not the input's");
}

}  // namespace

Fused PlanIndexSelect(const Plan& input, int64_t dim, const Tensor& index,
                      Convention convention, const MemoryPool& pool,
                      IndexBound* bound) {
  GATHERD_RETURN_IF_ERROR(CheckHoldsIntegers(index));
  GATHERD_RETURN_IF_ERROR(RefuseTorchUint8(index, convention));
  if (Rank(index.shape()) > 1) {
    return InvalidKeyError(absl::StrCat("index has shape ",
                                        FormatShape(index.shape()),
                                        ", but its rank must be 0 or 1"));
  }
  GATHERD_ASSIGN_OR_RETURN(const int axis, CheckDim(dim, input.shape()));
  const bool scalar = input.shape().empty();
  const int64_t count = ElementCount(index.shape());
  if (scalar && count != 1) {
    return InvalidKeyError(absl::StrCat(
        "index has ", count, " elements, but a 0-d input takes exactly 1"));
  }

  GATHERD_ASSIGN_OR_RETURN(
      Table table,
      CheckSelected(index, {axis, scalar ? 1 : input.shape()[axis]}, convention,
                    pool, bound));
  if (scalar) return input;

  Selection selection = SelectAll(input.shape());
  selection.shape[axis] = count;
  Formula& coordinate = selection.coordinates[axis];
  coordinate.lookups.push_back({std::move(table), coordinate.affine});
  coordinate.affine.strides[axis] = 0;
  return Compose(input, std::move(selection), pool);
}

Fused PlanGather(const Plan& input, int64_t dim, const Tensor& index,
                 Convention convention, const MemoryPool& pool,
                 IndexBound* bound) {
  GATHERD_RETURN_IF_ERROR(CheckHoldsIntegers(index));
  GATHERD_ASSIGN_OR_RETURN(const int axis, CheckDim(dim, input.shape()));
  GATHERD_ASSIGN_OR_RETURN(
      Shape shape,
      GatheredShape(input.shape(), axis, index.shape(), convention));
  Selection selection{std::move(shape), {}};
  // An index that is never read may hold any value.
  if (std::ranges::contains(selection.shape, 0))
    return Compose(input, std::move(selection), pool);

  GATHERD_ASSIGN_OR_RETURN(
      const Table table,
      CheckSelected(index, {axis, AtLeastOneAxis(input.shape())[axis]},
                    convention, pool, bound));
  // The other coordinates are the result's own, so they need no table. Axes of
  // extent 1, which broadcast, have stride 0 in any plan and in the index.
  for (int each = 0; each < Rank(input.shape()); ++each) {
    Formula& coordinate = selection.coordinates.emplace_back(
        Formula{{.strides = Dims(selection.shape.size())}});
    if (each != axis) {
      coordinate.affine.strides[each] = 1;
    } else {
      coordinate.lookups.push_back(
          {table, {.strides = RowMajorStrides(index.shape())}});
    }
  }
  return Compose(input, std::move(selection), pool);
}

Fused PlanTriangle(const Plan& input, Triangle triangle, int64_t diagonal,
                   const MemoryPool& pool) {
  const Shape& shape = input.shape();
  const int rank = Rank(shape);
  if (rank < 2) {
    return absl::InvalidArgumentError(
        absl::StrCat("the input has shape ", FormatShape(shape),
                     ", but its rank must be at least 2"));
  }
  if (input.size() == 0) return input;

  // Keeps sign * (column - row - diagonal) <= 0. The clamp rules out overflow.
  const int64_t rows = shape[rank - 2];
  const int64_t columns = shape[rank - 1];
  const int64_t sign = triangle == Triangle::kLower ? 1 : -1;
  Affine guard{-sign * std::clamp(diagonal, -rows, columns), Dims(rank)};
  guard.strides[rank - 2] = rows > 1 ? -sign : 0;
  guard.strides[rank - 1] = columns > 1 ? sign : 0;

  // Composing first expands a mask, which a guard may not stand beside.
  GATHERD_ASSIGN_OR_RETURN(
      std::optional<Plan> plan,
      input.mask ? Compose(input, SelectAll(shape), pool) : input);
  if (!plan || !AddGuard(std::move(guard), plan->guards)) return std::nullopt;
  return plan;
}

}  // namespace gatherd
