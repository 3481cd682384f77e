#include "kernels/plan/plan.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace gatherd {
namespace {

void ForEachFormula(auto& plan, auto visit) {
  visit(plan.offset);
  for (auto& guard : plan.guards) visit(guard);
}

void ForEachStrides(Plan& plan, auto visit) {
  ForEachFormula(plan, [&](Formula& formula) {
    visit(formula.affine.strides);
    for (auto& lookup : formula.lookups) visit(lookup.position.strides);
  });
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
  if (plan.mask) return {plan.mask->word_buffer(), plan.mask->count_buffer()};
  std::vector<Buffer> tables;
  ForEachFormula(plan, [&](const Formula& formula) {
    for (const Lookup& lookup : formula.lookups)
      tables.push_back(lookup.table.buffer);
  });
  return tables;
}

int64_t TableBytes(const Plan& plan) {
  if (plan.mask)
    return plan.mask->word_buffer().size() + plan.mask->count_buffer().size();
  int64_t bytes = 0;
  ForEachFormula(plan, [&](const Formula& formula) {
    for (const Lookup& lookup : formula.lookups)
      bytes += lookup.table.buffer.size();
  });
  return bytes;
}

void SetTables(Plan& plan, std::span<const Buffer> tables) {
  if (plan.mask) plan.mask.emplace(tables[0], tables[1]);
  auto next = tables.begin();
  ForEachFormula(plan, [&](Formula& formula) {
    for (Lookup& lookup : formula.lookups) lookup.table.buffer = *next++;
  });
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

bool EndsInRun(const Plan& plan) {
  const int last = Rank(plan.shape()) - 1;
  const auto cuts_once = [&](const Formula& guard) {
    return std::abs(guard.affine.strides[last]) <= 1 &&
           !guard.LooksUpAlong(last);
  };
  return plan.offset.affine.strides[last] == 1 &&
         !plan.offset.LooksUpAlong(last) &&
         std::ranges::all_of(plan.guards, cuts_once);
}

void ReplaceMask(Plan& plan, Buffer positions, int64_t first) {
  Affine row{first, Dims(plan.shape().size())};
  row.strides[0] = plan.shape()[0] > 1 ? 1 : 0;
  plan.offset.lookups.push_back(
      {{std::move(positions)},
       std::move(row),
       std::exchange(plan.offset.affine.strides[0], 0)});
  plan.mask.reset();
}

void RemoveAxis(Plan& plan, int axis) {
  const auto remove = [axis](Dims& dims) { dims.erase(dims.begin() + axis); };
  remove(plan.type.shape);
  ForEachStrides(plan, remove);
}

}  // namespace gatherd
