#include "kernels/ascend/lower.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "kernels/ascend/acl.h"
#include "kernels/plan/evaluate.h"

namespace gatherd::ascend {
namespace {

// Whether a plan with merged axes is tril or triu of contiguous matrices.
bool IsPlainTriangle(const Plan& plan) {
  const int rank = Rank(plan.shape());
  // The operators have no dtype of 16 bytes.
  if (WidthOf(plan.type.dtype) > 8 || rank < 2 || rank > 3 ||
      plan.guards.size() != 1 || !TablesOf(plan).empty() ||
      plan.offset.affine.strides != RowMajorStrides(plan.shape())) {
    return false;
  }
  const Dims& slopes = plan.guards[0].affine.strides;
  return std::abs(slopes.back()) == 1 && slopes[rank - 2] == -slopes.back() &&
         (rank == 2 || slopes[0] == 0);
}

// Takes part of a row, whole rows of one matrix, or whole matrices.
Step LowerTriangle(const Plan& plan, Range range) {
  const Dims position = Unravel(range.begin, plan.shape());
  Shape box(position.size(), 1);
  for (int64_t axis = Rank(box) - 1, left = range.size(); axis >= 0; --axis) {
    box[axis] = std::min(left, plan.shape()[axis] - position[axis]);
    if (box[axis] < plan.shape()[axis]) break;
    left /= box[axis];
  }
  const Affine& guard = plan.guards[0].affine;
  const int64_t sign = guard.strides.back();
  return {.op = sign > 0 ? Operator::kTril : Operator::kTriu,
          .input_first = plan.offset.affine.At(position),
          .input_shape = box,
          .output_shape = box,
          .diagonal = std::clamp(-sign * guard.At(position),
                                 -box[Rank(box) - 2], box.back())};
}

// A plan as a list of contiguous runs that lie a multiple of their length
// apart, and so are rows of one matrix. In general a cell is one element.
struct Cells {
  Plan plan;  // Has one element per cell.
  int64_t length = 1;
};

Cells CellsOf(Plan plan) {
  if (plan.mask) {
    const int64_t length = plan.size() / plan.shape()[0];
    return {std::move(plan), length};
  }
  const int last = Rank(plan.shape()) - 1;
  Dims& strides = plan.offset.affine.strides;
  if (!plan.guards.empty() || strides[last] != 1 ||
      plan.offset.LooksUpAlong(last)) {
    return {std::move(plan)};
  }
  int64_t length = plan.shape()[last];
  for (int axis = 0; axis < last; ++axis)
    length = std::gcd(length, strides[axis]);
  for (const Lookup& lookup : plan.offset.lookups)
    length = std::gcd(length, lookup.scale);
  plan.type.shape[last] /= length;
  strides[last] = length;
  return {MergeAxes(std::move(plan)), length};
}

// Where in the source each of the cells in `range` starts.
std::vector<int64_t> OffsetsOf(const Cells& cells, Range range) {
  const Plan& plan = cells.plan;
  std::vector<int64_t> offsets(range.size());
  if (plan.mask) {
    plan.mask->Find(range.begin, offsets);
    for (int64_t& offset : offsets) offset *= cells.length;
    return offsets;
  }
  Evaluate(plan.offset, plan.shape(), range.begin, offsets);
  std::vector<int64_t> values(plan.guards.empty() ? 0 : range.size());
  for (const Formula& guard : plan.guards) {
    Evaluate(guard, plan.shape(), range.begin, values);
    for (int64_t n = 0; n < range.size(); ++n)
      offsets[n] = values[n] <= 0 ? offsets[n] : kZeroElement;
  }
  return offsets;
}

// Selects the cells in `range` from all that the source has room for. A closer
// view would vary with the indices, and so miss CANN's cache of executors.
Step SelectCells(const Cells& cells, int64_t source_size, Range range) {
  std::vector<int64_t> positions = OffsetsOf(cells, range);
  const int64_t length = cells.length;
  const int64_t first =
      cells.plan.guards.empty() ? positions[0] % length : kZeroElement;
  for (int64_t& position : positions) position -= first;
  if (length > 1) {
    for (int64_t& position : positions) position /= length;
  }
  return {.input_first = first,
          .input_shape = {(source_size - first) / length, length},
          .output_shape = {range.size(), length},
          .positions = std::move(positions)};
}

// Whether the cells are x[i, j, ...] for tables of one shape and type.
bool ZipsTables(const Plan& plan) {
  const std::vector<Lookup>& lookups = plan.offset.lookups;
  return !lookups.empty() && std::ssize(lookups) < acl::kMaxRank &&
         plan.guards.empty() && plan.offset.affine.strides == Dims{0} &&
         std::ranges::all_of(
             lookups,
             [&](const Lookup& lookup) {
               return lookup.scale > 0 && lookup.position.strides[0] == 1 &&
                      lookup.table.narrow == lookups[0].table.narrow;
             });
}

// Indexes with the device's copies of the tables, if their scales are the
// strides of a contiguous tensor that lies inside the source.
std::optional<Step> IndexByTables(const Cells& cells, int64_t source_size,
                                  Range range) {
  if (!ZipsTables(cells.plan)) return std::nullopt;
  const std::vector<Lookup>& lookups = cells.plan.offset.lookups;
  range.end =
      std::min(range.end, range.begin + kMaxStepIndices / std::ssize(lookups));
  std::vector<int> order(lookups.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, std::greater(),
                    [&](int table) { return lookups[table].scale; });

  Step step{.op = order.size() == 1 ? Operator::kIndexSelect : Operator::kIndex,
            .input_first = cells.plan.offset.affine.constant,
            .input_shape = {},
            .output_shape = {range.size(), cells.length},
            .index_width = lookups[0].table.entry_width()};
  int64_t span = source_size - step.input_first;  // Of the axes still to come.
  for (const int table : order) {
    const Lookup& lookup = lookups[table];
    const int64_t first = lookup.position.constant + range.begin;
    const int64_t extent = span / lookup.scale;
    const bool tiles = step.tables.empty() || span % lookup.scale == 0;
    const int64_t highest = lookup.table.Visit([&](const auto* entries) {
      return int64_t{
          std::ranges::max(std::span(entries + first, range.size()))};
    });
    if (!tiles || highest >= extent) return std::nullopt;
    step.input_shape.push_back(extent);
    step.tables.push_back({table, first});
    span = lookup.scale;
  }
  if (step.input_first < 0 || span != cells.length) return std::nullopt;
  step.input_shape.push_back(cells.length);
  return step;
}

}  // namespace

Step LowerFront(const Plan& plan, int64_t source_size, Range range) {
  Plan merged = MergeAxes(plan);
  if (IsPlainTriangle(merged)) return LowerTriangle(merged, range);

  const Cells cells = CellsOf(std::move(merged));
  const int64_t first = range.begin / cells.length;
  const int64_t skip = range.begin % cells.length;
  // The ends of a range may cut a cell; such a part is a step of its own.
  if (skip > 0 || range.size() < cells.length) {
    const Shape part = {1, std::min(cells.length - skip, range.size())};
    return {.input_first = OffsetsOf(cells, {first, first + 1})[0] + skip,
            .input_shape = part,
            .output_shape = part,
            .positions = {0}};
  }
  const Range whole{
      first, first + std::min(range.size() / cells.length, kMaxStepIndices)};
  if (std::optional<Step> step = IndexByTables(cells, source_size, whole))
    return *std::move(step);
  return SelectCells(cells, source_size, whole);
}

}  // namespace gatherd::ascend
