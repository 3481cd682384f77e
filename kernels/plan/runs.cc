#include "kernels/plan/runs.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "kernels/plan/evaluate.h"

namespace gatherd {
namespace {

constexpr int64_t kBatch = 256;
constexpr int64_t kZeroed = -1;

// Turns the plan into one with an element for each run. Returns their length.
int64_t CollapseRuns(Plan& plan) {
  if (plan.size() == 0) return 1;
  if (plan.mask) return plan.size() / plan.shape().front();
  plan = MergeAxes(std::move(plan));
  if (!plan.guards.empty() || !EndsInRun(plan)) return 1;
  const int64_t length = std::exchange(plan.type.shape.back(), 1);
  plan = MergeAxes(std::move(plan));
  return length;
}

// Finds where the runs from number `first` on start in the source.
void Locate(const Plan& runs, int64_t first, std::span<int64_t> offsets) {
  if (runs.mask) {
    const Affine& row = runs.offset.affine;
    runs.mask->Find(first, offsets);
    for (int64_t& offset : offsets)
      offset = row.constant + row.strides.front() * offset;
    return;
  }
  Evaluate(runs.offset, runs.shape(), first, offsets);
  std::array<int64_t, kBatch> cuts;
  for (const Formula& guard : runs.guards) {
    Evaluate(guard, runs.shape(), first, std::span(cuts).first(offsets.size()));
    for (size_t n = 0; n < offsets.size(); ++n) {
      if (cuts[n] > 0) offsets[n] = kZeroed;
    }
  }
}

}  // namespace

Runs::Runs(Plan plan)
    : starts_(std::move(plan)), length_(CollapseRuns(starts_)) {}

void Runs::Visit(
    Range range,
    absl::FunctionRef<void(std::span<const ByteRun>)> visit) const {
  if (range.size() == 0) return;
  const int64_t width = WidthOf(starts_.type.dtype);
  const int64_t end = (range.end - 1) / length_ + 1;
  std::array<int64_t, kBatch> offsets;
  std::array<ByteRun, kBatch> batch;
  for (int64_t first = range.begin / length_; first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    Locate(starts_, first, std::span(offsets).first(count));
    size_t kept = 0;
    for (int64_t n = 0; n < count; ++n) {
      if (offsets[n] == kZeroed) continue;
      const int64_t start = (first + n) * length_;
      const Range part{std::max(start, range.begin),
                       std::min(start + length_, range.end)};
      batch[kept++] = {(part.begin - range.begin) * width,
                       (offsets[n] + part.begin - start) * width,
                       part.size() * width};
    }
    visit(std::span(batch).first(kept));
  }
}

Reads ReadsOf(const Plan& plan, Range range) {
  Reads reads;
  if (plan.pooling) {
    const int64_t width = plan.shape()[1];
    const Range bags{range.begin / width, (range.end - 1) / width + 1};
    const int64_t first = range.begin % width;
    const Range columns =
        bags.size() > 1 ? Range{0, width} : Range{first, first + range.size()};
    reads = {RowsOf(plan, columns),
             {plan.pooling->start(bags.begin) * columns.size(),
              plan.pooling->start(bags.end) * columns.size()}};
    reads.first_column = columns.begin;
  } else {
    reads = {plan, range};
  }
  reads.guards.swap(reads.plan.guards);
  return reads;
}

}  // namespace gatherd
