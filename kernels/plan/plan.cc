#include "kernels/plan/plan.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

namespace gatherd {
namespace {

void ForEachFormula(auto& plan, auto visit) {
  visit(plan.offset);
  for (auto& guard : plan.guards) visit(guard);
}

void ForEachAffine(Plan& plan, auto visit) {
  ForEachFormula(plan, [&](Formula& formula) {
    visit(formula.affine);
    for (auto& lookup : formula.lookups) visit(lookup.position);
  });
}

void ForEachStrides(Plan& plan, auto visit) {
  ForEachAffine(plan, [&](Affine& affine) { visit(affine.strides); });
}

// Visits the buffers of TablesOf, but for a mask's.
void ForEachTable(auto& plan, auto visit) {
  ForEachFormula(plan, [&](auto& formula) {
    for (auto& lookup : formula.lookups) visit(lookup.table.buffer);
  });
  if (!plan.pooling) return;
  visit(plan.pooling->starts);
  if (plan.pooling->weights) visit(*plan.pooling->weights);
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
  return !mask && !pooling && guards.empty() && offset.lookups.empty() &&
         offset.affine.constant == 0 &&
         offset.affine.strides == RowMajorStrides(shape());
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): the caller checks.
Plan RowsOf(const Plan& plan, Range columns) {
  Plan rows{{plan.type.dtype, {plan.pooling->rows, columns.size()}},
            plan.offset,
            plan.guards};
  ForEachAffine(rows, [&](Affine& affine) {
    affine.constant += affine.strides[1] * columns.begin;
    if (columns.size() == 1) affine.strides[1] = 0;
  });
  return rows;
}
// NOLINTEND(bugprone-unchecked-optional-access)

int64_t ElementsWithin(const Plan& plan, Range range, int64_t bytes) {
  const int64_t most = std::max<int64_t>(bytes / WidthOf(plan.type.dtype), 1);
  if (!plan.pooling) return std::min(range.size(), most);
  const Pooling& pooling = *plan.pooling;
  const int64_t columns = plan.shape()[1];
  const int64_t first = range.begin / columns;
  // An empty bag reads nothing, but its zeros take time too.
  const auto rows_before = [&](int64_t bag) {
    return pooling.start(bag) - pooling.start(first) + bag - first;
  };
  const auto ends = std::views::iota(first + 1, plan.shape()[0] + 1);
  const int64_t bags =
      std::ranges::upper_bound(ends, most / columns, {}, rows_before) -
      ends.begin();
  if (bags > 0)
    return std::min(range.end, (first + bags) * columns) - range.begin;
  // Part of one long bag. Less than a cache line of each row would save no
  // time.
  const int64_t part = std::max(most / rows_before(first + 1),
                                int64_t{64} / WidthOf(plan.type.dtype));
  return std::min({range.size(), part, (first + 1) * columns - range.begin});
}

std::vector<Buffer> TablesOf(const Plan& plan) {
  if (plan.mask) return {plan.mask->word_buffer(), plan.mask->count_buffer()};
  std::vector<Buffer> tables;
  ForEachTable(plan, [&](const Buffer& table) { tables.push_back(table); });
  return tables;
}

int64_t TableBytes(const Plan& plan) {
  if (plan.mask)
    return plan.mask->word_buffer().size() + plan.mask->count_buffer().size();
  int64_t bytes = 0;
  ForEachTable(plan, [&](const Buffer& table) { bytes += table.size(); });
  return bytes;
}

void SetTables(Plan& plan, std::span<const Buffer> tables) {
  if (plan.mask) plan.mask.emplace(tables[0], tables[1]);
  auto next = tables.begin();
  ForEachTable(plan, [&](Buffer& table) { table = *next++; });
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
