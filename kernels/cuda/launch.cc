#include "kernels/cuda/launch.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <utility>

namespace gatherd::cuda {
namespace {

static_assert(kMaskWordCells == Mask::kWordSize);
static_assert(kMaskBlockCells == Mask::kBlockSize);
static_assert(kProgramGuards == kMaxGuards);

// Dividends and guards have 31 bits. Offsets, which are never divided, have 32.
constexpr int64_t kNarrowSignedLimit = int64_t{1} << 31;
constexpr int64_t kNarrowOffsetLimit = int64_t{1} << 32;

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
  // Threads may start up to a tile past the end.
  return plan.type.byte_size() <= kNarrowSignedLimit - kRowTileBytes &&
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

}  // namespace

Launch ChooseLaunch(const Plan& plan, Range range, int64_t source_bytes) {
  Launch launch{plan, range};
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

  const int64_t width = WidthOf(plan.type.dtype);
  if (EndsInRun(launch.plan)) {
    launch.tier = Tier::kRows;
    launch.blocks = BlocksFor(range.size() * width, kRowTileBytes);
  } else {
    launch.blocks = BlocksFor(range.size(), kBlockThreads * PackLength(width));
  }
  return launch;
}

ProgramLength ProgramLengthOf(const Plan& plan) {
  int64_t reads = std::ssize(plan.offset.lookups);
  for (const Formula& guard : plan.guards) reads += std::ssize(guard.lookups);
  const int64_t sums = 1 + std::ssize(plan.guards) + reads;
  return {sums * Rank(plan.shape()), reads};
}

}  // namespace gatherd::cuda
