#include "kernels/plan/plan.h"

#include <algorithm>
#include <utility>

namespace gatherd {
namespace {

template <typename Visitor>
void ForEachStrides(Plan& plan, Visitor visit) {
  const auto visit_formula = [&](Formula& formula) {
    visit(formula.affine.strides);
    for (Lookup& lookup : formula.lookups) visit(lookup.position.strides);
  };
  visit_formula(plan.offset);
  for (Formula& guard : plan.guards) visit_formula(guard);
}

// Whether a step along `axis` always equals a whole walk along the next one.
bool ContinuesIntoNext(Plan& plan, int axis) {
  bool continues = true;
  ForEachStrides(plan, [&](const Dims& strides) {
    continues &= strides[axis] == strides[axis + 1] * plan.shape()[axis + 1];
  });
  return continues;
}

}  // namespace

bool Formula::LooksUpAlong(int axis) const {
  return std::ranges::any_of(lookups, [&](const Lookup& lookup) {
    return lookup.position.strides[axis] != 0;
  });
}

Plan Plan::Identity(TensorType type) {
  Affine offset{.strides = RowMajorStrides(type.shape)};
  return {.type = std::move(type), .offset = {std::move(offset)}};
}

bool Plan::IsIdentity() const {
  return !mask && guards.empty() && offset.lookups.empty() &&
         offset.affine.constant == 0 &&
         offset.affine.strides == RowMajorStrides(shape());
}

std::vector<Buffer> TablesOf(const Plan& plan) {
  if (plan.mask) return {plan.mask->cells(), plan.mask->count_buffer()};
  std::vector<Buffer> tables;
  for (const Lookup& lookup : plan.offset.lookups)
    tables.push_back(lookup.table);
  for (const Formula& guard : plan.guards) {
    for (const Lookup& lookup : guard.lookups) tables.push_back(lookup.table);
  }
  return tables;
}

Plan MergeAxes(Plan plan) {
  Shape& shape = plan.type.shape;
  const int first = plan.mask ? 1 : 0;  // A mask's axis is not affine.
  for (int axis = Rank(shape) - 1; axis >= first; --axis) {
    if (shape[axis] == 1) {
      RemoveAxis(plan, axis);
    } else if (axis + 1 < Rank(shape) && ContinuesIntoNext(plan, axis)) {
      shape[axis + 1] *= shape[axis];
      RemoveAxis(plan, axis);
    }
  }
  if (shape.empty()) {
    shape.push_back(1);
    ForEachStrides(plan, [](Dims& strides) { strides.push_back(0); });
  }
  return plan;
}

void RemoveAxis(Plan& plan, int axis) {
  const auto remove = [axis](Dims& dims) { dims.erase(dims.begin() + axis); };
  remove(plan.type.shape);
  ForEachStrides(plan, remove);
}

}  // namespace gatherd
