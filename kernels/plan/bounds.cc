#include "kernels/plan/bounds.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

// Both ends are included.
struct Interval {
  // Adds `scale` times any value in `term`.
  void Add(int64_t scale, Interval term) {
    low += std::min(scale * term.low, scale * term.high);
    high += std::max(scale * term.low, scale * term.high);
  }

  absl::Status CheckWithin(int64_t size, const char* what) const {
    if (low >= 0 && high < size) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("a plan reads from ", low, " to ",
                                            high, " in ", what, " of ", size));
  }

  int64_t low = 0;
  int64_t high = 0;
};

Interval ValuesOf(const Affine& affine, const Shape& shape) {
  Interval values{affine.constant, affine.constant};
  for (int axis = 0; axis < Rank(shape); ++axis)
    values.Add(affine.strides[axis], {0, shape[axis] - 1});
  return values;
}

// Each axis of the source has a term of its own, so the extremes add up.
absl::StatusOr<Interval> ValuesOf(const Formula& formula, const Shape& shape) {
  Interval values = ValuesOf(formula.affine, shape);
  for (const Lookup& lookup : formula.lookups) {
    const Interval read = ValuesOf(lookup.position, shape);
    GATHERD_RETURN_IF_ERROR(read.CheckWithin(lookup.table.size(), "a table"));
    values.Add(lookup.scale, lookup.table.Visit([&](const auto* entries) {
      const auto [low, high] =
          std::minmax_element(entries + read.low, entries + read.high + 1);
      return Interval{*low, *high};
    }));
  }
  return values;
}

}  // namespace

absl::Status CheckBounds(const Plan& plan, int64_t source_elements) {
  if (plan.size() == 0) return absl::OkStatus();
  Shape shape = plan.shape();
  if (plan.pooling) {
    for (int64_t bag = 0; bag < shape[0]; ++bag) {
      const Interval ends{plan.pooling->start(bag),
                          plan.pooling->start(bag + 1)};
      GATHERD_RETURN_IF_ERROR(ends.CheckWithin(plan.pooling->rows + 1, "bags"));
    }
    return CheckBounds(RowsOf(plan, {0, shape[1]}), source_elements);
  }
  if (plan.mask) {
    GATHERD_RETURN_IF_ERROR((Interval{0, shape[0] - 1}.CheckWithin(
        plan.mask->true_count(), "a mask")));
    shape[0] = plan.mask->Find(shape[0] - 1) + 1;
  }
  for (const Formula& guard : plan.guards)
    GATHERD_RETURN_IF_ERROR(ValuesOf(guard, shape).status());
  GATHERD_ASSIGN_OR_RETURN(const Interval offsets,
                           ValuesOf(plan.offset, shape));
  return offsets.CheckWithin(source_elements, "a source");
}

}  // namespace gatherd
