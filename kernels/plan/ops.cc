// index_select, tril and triu. The much longer rules of index are in index.cc.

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

// Only NumPy lets an index of index_select count from the end.
absl::StatusOr<Table> CheckSelected(const Tensor& index, IndexedAxis axis,
                                    Convention convention,
                                    const MemoryPool& pool) {
  axis.wraps = convention == Convention::kNumpy;
  absl::StatusOr<Table> table = CheckIndices(index, axis, pool);
  if (convention != Convention::kBoth || !absl::IsOutOfRange(table.status()))
    return table;
  GATHERD_RETURN_IF_ERROR(
      CheckSelected(index, axis, Convention::kNumpy, pool).status());
  return ConventionsDiffer("whether a negative index counts from the end");
}

}  // namespace

Fused PlanIndexSelect(const Plan& input, int64_t dim, const Tensor& index,
                      Convention convention, const MemoryPool& pool) {
  if (!IsInteger(index.dtype())) {
    return InvalidKeyError(absl::StrCat(
        "index has dtype ", NameOf(index.dtype()), ", but must hold integers"));
  }
  GATHERD_RETURN_IF_ERROR(RefuseTorchUint8(index, convention));
  if (Rank(index.shape()) > 1) {
    return InvalidKeyError(absl::StrCat("index has shape ",
                                        FormatShape(index.shape()),
                                        ", but its rank must be 0 or 1"));
  }
  // A 0-d input acts as a single element on one axis.
  const bool scalar = input.shape().empty();
  const int rank = scalar ? 1 : Rank(input.shape());
  if (dim < -rank || dim >= rank) {
    return InvalidKeyError(absl::StrCat("dim is ", dim, ", but must lie in [",
                                        -rank, ", ", rank - 1, "] for shape ",
                                        FormatShape(input.shape())));
  }
  const int64_t count = ElementCount(index.shape());
  if (scalar && count != 1) {
    return InvalidKeyError(absl::StrCat(
        "index has ", count, " elements, but a 0-d input takes exactly 1"));
  }

  const auto axis = static_cast<int>(dim < 0 ? dim + rank : dim);
  GATHERD_ASSIGN_OR_RETURN(
      Table table,
      CheckSelected(index, {axis, scalar ? 1 : input.shape()[axis]}, convention,
                    pool));
  if (scalar) return input;

  Selection selection = SelectAll(input.shape());
  selection.shape[axis] = count;
  Formula& coordinate = selection.coordinates[axis];
  coordinate.lookups.push_back({std::move(table), coordinate.affine});
  coordinate.affine.strides[axis] = 0;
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
