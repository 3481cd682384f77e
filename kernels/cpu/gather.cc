// Views a plan as a list of cells, which are runs or follow a pattern, and
// feeds them to the inner loops in batches: evaluate the offsets, evaluate the
// guards, move.

#include "kernels/cpu/gather.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cells.h"
#include "kernels/cpu/compress.h"
#include "kernels/cpu/pattern.h"
#include "kernels/cpu/pick.h"
#include "kernels/cpu/shuffle.h"
#include "kernels/plan/evaluate.h"
#include "kernels/plan/parallel.h"

namespace gatherd::cpu {
namespace {

// A piece of work is this many bytes, cells or shuffles, whichever is least.
constexpr int64_t kGrainBytes = int64_t{384} << 10;
constexpr int64_t kGrainCells = 4096;
constexpr int64_t kGrainShuffles = Pattern::kMaxSize;

// The usual batch, whose offsets stay in the L1 cache.
constexpr int64_t kBatchCells = 512;

// Scanning a mask beats jumping between its true cells down to this density.
constexpr int64_t kSparsestCompressed = 32;

void Scale(Formula& formula, int64_t factor) {
  formula.affine.constant *= factor;
  for (int64_t& stride : formula.affine.strides) stride *= factor;
  for (Lookup& lookup : formula.lookups) lookup.scale *= factor;
}

Range Overlap(Range a, Range b) {
  const int64_t end = std::min(a.end, b.end);
  return {std::min(std::max(a.begin, b.begin), end), end};
}

// The n in [0, count) for which value + step * n <= 0.
Range Satisfying(int64_t value, int64_t step, int64_t count) {
  if (value <= 0)
    return {0, step > 0 ? std::min(-value / step + 1, count) : count};
  return {step < 0 ? std::min((value - step - 1) / -step, count) : count,
          count};
}

class Kernel {
 public:
  // Prepares to compute `elements` of the plan's output.
  Kernel(const Plan& plan, std::span<const std::byte> source, int64_t elements)
      : cells_(MergeAxes(plan)),
        picks_(FindRowPicks(cells_)),
        pattern_(picks_ ? std::nullopt : FindPattern(cells_, elements)),
        source_(source),
        width_(WidthOf(plan.type.dtype)),
        stores_(elements * width_ >= kStreamingBytes ? Stores::kStreaming
                                                     : Stores::kCached) {
    const int last = Rank(cells_.shape()) - 1;
    if (pattern_) {
      cells_.guards.clear();
      MakeCellsOfAxesFrom(pattern_->first_axis);
    } else if (cells_.mask ? last > 0 : EndsInRun(cells_)) {
      for (int n = 0; const Formula& guard : cells_.guards)
        slopes_[n++] = guard.affine.strides[last];
      MakeCellsOfAxesFrom(last);
    }
    Scale(cells_.offset, width_);
  }

  // In elements; a multiple of the cell where that is short.
  int64_t grain(Pages pages = Pages::kHuge) const {
    const int64_t slowness = pages == Pages::kSmall ? 2 : 1;
    const int64_t elements =
        (pattern_
             ? kGrainShuffles / std::ssize(pattern_->shuffles) * pattern_->size
             : kGrainBytes / slowness) /
        width_;
    return length_ > elements
               ? elements
               : std::min(elements / length_, kGrainCells / slowness) * length_;
  }

  void Run(Range range, std::byte* out) const {
    if (const std::optional<Range> span = CompressedSpan(range);
        span && cells_.mask) {
      Compress(source_.data(), *cells_.mask, *span, width_, stores_, out);
    } else if (picks_) {
      PickFromRows(source_.data(), *picks_, range, stores_, out);
    } else {
      MoveBatches(range, out);
    }
    if (stores_ == Stores::kStreaming) FlushStreamingStores();
  }

  std::string Name(Range range) const {
    if (CompressedSpan(range)) return "compress";
    if (picks_) return "row picks";
    if (pattern_) return absl::StrCat(pattern_->size, "-byte pattern");
    return absl::StrCat(cells_.guards.empty() ? "" : "masked ",
                        length_ * width_, "-byte cells");
  }

 private:
  struct Batch : CellBatch {
    bool empty() const { return count + zeros_before + zeros_after == 0; }

    int64_t first = 0;  // The number of its first cell.
    int64_t skip = 0;   // The elements left out at the start of that cell.
    int64_t zeros_before = 0;  // The bytes of the cells that were cut off.
    int64_t zeros_after = 0;
    bool guarded = false;  // Whether a guard may drop part of a cell.
  };

  void MakeCellsOfAxesFrom(int first) {
    for (int axis = Rank(cells_.shape()) - 1; axis >= first; --axis) {
      length_ *= cells_.shape()[axis];
      RemoveAxis(cells_, axis);
    }
    cells_ = MergeAxes(std::move(cells_));
  }

  // Each batch is found one turn early, so that its reads can be prefetched.
  void MoveBatches(Range range, std::byte* out) const {
    std::array<Batch, 2> batches;
    Batch* batch = &batches.front();
    Batch* next = &batches.back();
    TakeBatch(range, *batch);
    PrefetchFront(*batch);
    for (; !batch->empty(); std::swap(batch, next)) {
      TakeBatch(range, *next);
      out = Zero(batch->zeros_before, stores_, out);
      if (batch->count > 0) Move(*batch, *next, out);
      out = Zero(batch->zeros_after, stores_, out + batch->count * batch->size);
    }
  }

  // Nothing has looked ahead to these, and a small lookup has no others.
  void PrefetchFront(const Batch& batch) const {
    constexpr int64_t kLine = 64;
    constexpr int64_t kCells = 16;
    if (batch.count < 2) return;
    for (int64_t at = 0; at < std::min(batch.size, 8 * kLine); at += kLine) {
      for (int64_t n = 0; n < std::min(batch.count, kCells); ++n)
        __builtin_prefetch(source_.data() + batch.offsets[n] + at);
    }
  }

  void Move(Batch& batch, const Batch& next, std::byte* out) const {
    batch.LookAheadTo(next);
    if (pattern_) {
      ShuffleCells(source_, *pattern_, batch, batch.skip * width_, stores_,
                   out);
      return;
    }
    KeptBytes kept;
    if (batch.guarded) FindKeptBytes(batch, kept);
    MoveCells(source_.data() + batch.skip * width_, batch,
              batch.guarded ? &kept : nullptr, next, stores_, out);
  }

  int last_axis() const { return Rank(cells_.shape()) - 1; }

  // Then no batch crosses from one line into the next.
  bool HasLongLines() const { return cells_.shape().back() >= kLongLine; }

  // Along a line a guard tends to drop cells at one end, which need not be
  // located, and to keep those at the other whole, which need no guard.
  void Cut(Batch& batch) const {
    const auto looks_up = [&](const Formula& guard) {
      return guard.LooksUpAlong(last_axis());
    };
    if (!HasLongLines() || std::ranges::any_of(cells_.guards, looks_up)) return;
    Range kept{0, batch.count};
    Range whole = kept;
    for (int n = 0; const Formula& guard : cells_.guards) {
      int64_t start = 0;
      Evaluate(guard, cells_.shape(), batch.first, {&start, 1});
      const int64_t end = start + slopes_[n++] * (length_ - 1);
      const int64_t step = guard.affine.strides.back();
      kept = Overlap(kept, Satisfying(std::min(start, end), step, batch.count));
      whole =
          Overlap(whole, Satisfying(std::max(start, end), step, batch.count));
    }
    batch.guarded = whole.size() < kept.size();
    batch.zeros_before = kept.begin * batch.size;
    batch.zeros_after = (batch.count - kept.end) * batch.size;
    batch.first += kept.begin;
    batch.count = kept.size();
  }

  // Whether the batch's cells lie side by side in the source too.
  bool IsOneRun(const Batch& batch) const {
    return !batch.guarded && !pattern_ && !cells_.mask && HasLongLines() &&
           cells_.offset.affine.strides.back() == batch.size &&
           !cells_.offset.LooksUpAlong(last_axis());
  }

  // The cells of the mask to scan for `range`, if scanning is the way to run
  // it.
  std::optional<Range> CompressedSpan(Range range) const {
    if (!cells_.mask || length_ > 1 || width_ > 8) return std::nullopt;
    const Range span{cells_.mask->Find(range.begin),
                     cells_.mask->Find(range.end - 1) + 1};
    if (span.size() / kSparsestCompressed > range.size()) return std::nullopt;
    return span;
  }

  // The reads of one line of the last axis tend to lie close together, which
  // prefetching exploits if the line is a batch of its own.
  int64_t BatchCells(int64_t first) const {
    if (!HasLongLines()) return kBatchCells;
    const int64_t line = cells_.shape().back();
    return std::min(line - first % line,
                    line > kMaxBatchCells ? kBatchCells : line);
  }

  // Moves the front of `range` into `batch`.
  void TakeBatch(Range& range, Batch& batch) const {
    batch.count = batch.zeros_before = batch.zeros_after = 0;
    if (range.size() == 0) return;
    batch.first = range.begin / length_;
    batch.skip = range.begin % length_;
    // The ends of a range may cut a cell; such a part is a batch of its own.
    const int64_t length = std::min(length_ - batch.skip, range.size());
    batch.size = length * width_;
    batch.count = length == length_ ? std::min(range.size() / length_,
                                               BatchCells(batch.first))
                                    : 1;
    range.begin += batch.count * length;
    batch.guarded = !cells_.guards.empty();
    if (batch.guarded) Cut(batch);
    if (batch.count == 0) return;
    if (IsOneRun(batch)) batch.size *= std::exchange(batch.count, 1);

    const std::span offsets = std::span(batch.offsets).first(batch.count);
    if (cells_.mask) {
      cells_.mask->Find(batch.first, offsets);
      for (int64_t& offset : offsets) offset *= length_ * width_;
    } else {
      Evaluate(cells_.offset, cells_.shape(), batch.first, offsets);
    }
  }

  void FindKeptBytes(const Batch& batch, KeptBytes& kept) const {
    std::fill_n(kept.begin.data(), batch.count, 0);
    std::fill_n(kept.end.data(), batch.count, batch.size);
    alignas(64) std::array<int64_t, kMaxBatchCells> values;
    for (int n = 0; const Formula& guard : cells_.guards) {
      const int64_t slope = slopes_[n++];
      Evaluate(guard, cells_.shape(), batch.first,
               std::span(values).first(batch.count));
      values[0] += slope * batch.skip;
      ApplyGuard(values.data(), slope, width_, batch.count, kept);
    }
  }

  Plan cells_;  // Has one element per cell, and offsets in bytes.
  std::optional<RowPicks> picks_;
  std::optional<Pattern> pattern_;
  int64_t length_ = 1;                        // Of a cell, in elements.
  std::array<int64_t, kMaxGuards> slopes_{};  // Of the guards, along a cell.
  std::span<const std::byte> source_;
  int64_t width_;
  Stores stores_;
};

}  // namespace

void Gather(const Plan& plan, std::span<const std::byte> source, Range range,
            std::byte* out, Pages pages) {
  if (range.size() == 0) return;
  const int64_t width = WidthOf(plan.type.dtype);
  const Kernel kernel(plan, source, range.size());
  ParallelFor(range, kernel.grain(pages), [&](Range piece) {
    kernel.Run(piece, out + (piece.begin - range.begin) * width);
  });
}

int64_t CountPieces(const Plan& plan) {
  return 1 + plan.size() / Kernel(plan, {}, plan.size()).grain();
}

std::string NameKernel(const Plan& plan) {
  return Kernel(plan, {}, plan.size()).Name({0, plan.size()});
}

}  // namespace gatherd::cpu
