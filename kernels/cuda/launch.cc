#include "kernels/cuda/launch.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/bags.h"

namespace gatherd::cuda {
namespace {

static_assert(kMaskWordCells == Mask::kWordSize);
static_assert(kMaskBlockCells == Mask::kBlockSize);
static_assert(kProgramGuards == kMaxGuards);

// Dividends and guards have 31 bits, less a tile by which threads may
// overshoot. Offsets, which are never divided, have 32.
constexpr int64_t kNarrowSignedLimit =
    (int64_t{1} << 31) - RowTileBytes(/*aligned=*/true);
constexpr int64_t kNarrowOffsetLimit = int64_t{1} << 32;

// A block of the column tier looks its picks up once, so it should take many
// groups. This many blocks still fill the largest GPUs.
constexpr int kMaxColumnBlocks = 1056;

// Staging pays if the output takes an element per so many bytes of the source
// rows, and if the range has enough rows to share the lookups.
constexpr int64_t kStagedBytesPerPick = 16;
constexpr int64_t kFewestStagedRows = 32;

int BlocksFor(int64_t size, int64_t tile) {
  return static_cast<int>(std::min<int64_t>((size - 1) / tile + 1, kMaxBlocks));
}

MaskScan ScanFor(const Plan& plan, const Mask& mask, Range range) {
  const int64_t row = plan.size() / plan.shape()[0];
  const int64_t first = range.begin / row;
  const int64_t last = (range.end - 1) / row;
  return {first, last + 1, mask.BlockOf(first) * Mask::kBlockSize,
          std::min((mask.BlockOf(last) + 1) * Mask::kBlockSize,
                   std::ssize(mask.words()) * Mask::kWordSize)};
}

// An upper bound on the size of a guard's affine part, and of 1 minus it.
double Reach(const Affine& affine, const Shape& shape) {
  double reach = std::abs(static_cast<double>(affine.constant)) + 1;
  for (int axis = 0; axis < Rank(shape); ++axis) {
    reach += std::abs(static_cast<double>(affine.strides[axis])) *
             static_cast<double>(shape[axis] - 1);
  }
  return reach;
}

bool FitsNarrow(const Plan& plan, int64_t source_bytes) {
  const auto table_fits = [](const Lookup& lookup) {
    return lookup.table.buffer.size() <= kNarrowOffsetLimit;
  };
  // Nothing in a plan bounds the entries that a guard looks up.
  const auto guard_fits = [&](const Formula& guard) {
    const auto width = static_cast<double>(WidthOf(plan.type.dtype));
    return guard.lookups.empty() &&
           Reach(guard.affine, plan.shape()) * width < kNarrowSignedLimit;
  };
  return plan.type.byte_size() <= kNarrowSignedLimit &&
         source_bytes <= kNarrowOffsetLimit &&
         std::ranges::all_of(plan.offset.lookups, table_fits) &&
         std::ranges::all_of(plan.guards, guard_fits);
}

Form FormOf(const Plan& plan, int64_t source_bytes) {
  const ProgramLength length = ProgramLengthOf(plan);
  if (length.terms > kInlineTerms || length.reads > kInlineReads)
    return Form::kSpilled;
  return FitsNarrow(plan, source_bytes) ? Form::kNarrow : Form::kWide;
}

// The distances in elements by which the offset moves from row to row.
std::vector<int64_t> RowSteps(const Plan& plan) {
  const Dims& strides = plan.offset.affine.strides;
  std::vector<int64_t> steps(strides.begin(), strides.end() - 1);
  for (const Lookup& lookup : plan.offset.lookups) {
    if (!PicksColumns(lookup)) steps.push_back(lookup.scale);
  }
  std::erase(steps, 0);
  return steps;
}

bool IsWholeWords(const Plan& plan, int64_t elements) {
  return elements % (kWordBytes / WidthOf(plan.type.dtype)) == 0;
}

bool RowsStartOnWords(const Plan& plan) {
  return IsWholeWords(plan, plan.offset.affine.constant) &&
         std::ranges::all_of(RowSteps(plan), [&](int64_t step) {
           return IsWholeWords(plan, step);
         });
}

// Whether the offset is a part for the row plus a part for the column, and the
// second looks up columns that may lie in the row's first `window` elements.
bool SelectsColumns(const Plan& plan, int64_t window) {
  const auto separates = [window](const Lookup& lookup) {
    const Dims& strides = lookup.position.strides;
    return !PicksColumns(lookup) ||
           (lookup.scale > 0 && lookup.scale < window &&
            std::ranges::count(strides, 0) == Rank(strides) - 1);
  };
  return std::ranges::any_of(plan.offset.lookups, PicksColumns) &&
         std::ranges::all_of(plan.offset.lookups, separates);
}

bool ChooseRows(Launch& launch) {
  const Plan& plan = launch.plan;
  if (!EndsInRun(plan)) return false;
  const int64_t width = WidthOf(plan.type.dtype);
  launch.tier = Tier::kRows;
  launch.row_bytes = plan.shape().back() * width;
  launch.aligned =
      RowsStartOnWords(plan) && IsWholeWords(plan, launch.range.begin) &&
      (Rank(plan.shape()) == 1 || IsWholeWords(plan, plan.shape().back()));
  launch.blocks =
      BlocksFor(launch.range.size() * width, RowTileBytes(launch.aligned));
  return true;
}

bool ChooseColumns(Launch& launch) {
  const Plan& plan = launch.plan;
  const int64_t width = WidthOf(plan.type.dtype);
  const int64_t columns = plan.shape().back();
  const int64_t rows = launch.range.size() / columns;
  if (rows < kFewestStagedRows || columns > kStagePicks ||
      width == kWordBytes || !plan.guards.empty()) {
    return false;
  }
  // A plan does not say how long the source's rows are, but they seldom
  // overlap.
  int64_t window = launch.source_bytes / width;
  for (const int64_t step : RowSteps(plan))
    window = std::min(window, std::abs(step));
  const int64_t bytes = window * width;
  if (bytes > kStageBytes || bytes > columns * kStagedBytesPerPick ||
      !SelectsColumns(plan, window)) {
    return false;
  }
  launch.tier = Tier::kColumns;
  launch.row_bytes = bytes;
  launch.aligned = RowsStartOnWords(plan) && IsWholeWords(plan, window);
  launch.group_rows = std::min(kStageBytes / bytes, kStagePicks / columns);
  launch.blocks =
      std::min(BlocksFor(rows, launch.group_rows), kMaxColumnBlocks);
  return true;
}

// Whether a pooling's rows are contiguous, and at most one table lists them.
bool HasListedRows(const Plan& plan) {
  const auto& [affine, lookups] = plan.offset;
  return plan.guards.empty() &&
         affine.strides == Dims{0, plan.shape()[1] > 1 ? 1 : 0} &&
         (lookups.empty() ||
          (lookups.size() == 1 && lookups[0].position.strides == Dims{1, 0}));
}

void ChooseBags(Launch& launch) {
  const Plan& plan = launch.plan;
  if (HasListedRows(plan)) {
    launch.tier = Tier::kRows;
    launch.form = Form::kWide;
    launch.aligned = RowsStartOnWords(plan) &&
                     IsWholeWords(plan, plan.shape()[1]) &&
                     IsWholeWords(plan, launch.range.begin) &&
                     IsWholeWords(plan, launch.range.end);
  }
  launch.blocks =
      BlocksFor(launch.range.size() / BagUnitLength(launch), kBagThreads);
}

}  // namespace

int64_t BagUnitLength(const Launch& launch) {
  return launch.aligned ? kWordBytes / WidthOf(launch.plan.type.dtype) : 1;
}

bool PicksColumns(const Lookup& lookup) {
  return lookup.position.strides.back() != 0;
}

Launch ChooseLaunch(const Plan& plan, Range range, int64_t source_bytes) {
  Launch launch{plan, range, source_bytes};
  if (plan.pooling) {
    ChooseBags(launch);
    return launch;
  }
  if (plan.mask) {
    const MaskScan scan = ScanFor(plan, *plan.mask, range);
    launch.scan = scan;
    launch.scan_blocks =
        BlocksFor(scan.cells_end - scan.cells_begin, kMaskTileCells);
    // The scan fills a table that starts at true cell number `first`.
    ReplaceMask(launch.plan, Buffer(), -scan.first);
  }
  launch.plan = MergeAxes(std::move(launch.plan));
  launch.form = FormOf(launch.plan, source_bytes);
  if (!ChooseRows(launch) && !ChooseColumns(launch)) {
    const int pack = PackLength(WidthOf(plan.type.dtype));
    launch.blocks = BlocksFor(range.size(), kBlockThreads * pack);
  }
  return launch;
}

std::string NameOf(const Launch& launch) {
  const char* tier = launch.tier == Tier::kColumns ? "columns" : "elements";
  if (launch.tier == Tier::kRows)
    tier = launch.aligned ? "rows" : "unaligned rows";
  if (launch.plan.pooling) return absl::StrCat("bags of ", tier);
  return absl::StrCat(launch.scan ? "mask scan, then " : "", tier,
                      launch.form == Form::kNarrow ? ", 32-bit" : ", 64-bit");
}

ProgramLength ProgramLengthOf(const Plan& plan) {
  int64_t reads = std::ssize(plan.offset.lookups);
  for (const Formula& guard : plan.guards) reads += std::ssize(guard.lookups);
  const int64_t sums = 1 + std::ssize(plan.guards) + reads;
  return {sums * Rank(plan.shape()), reads};
}

}  // namespace gatherd::cuda
