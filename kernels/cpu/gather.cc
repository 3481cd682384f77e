// Views a plan as a list of cells, and feeds them to the loops of cells.h in
// batches: evaluate the offsets, evaluate the guards, move.

#include "kernels/cpu/gather.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cells.h"
#include "kernels/plan/evaluate.h"
#include "kernels/plan/parallel.h"

namespace gatherd::cpu {
namespace {

// An output this large would push its own start out of the cache.
constexpr int64_t kStreamingBytes = int64_t{4} << 20;

// A piece of work is this many bytes or this many cells, whichever is less.
constexpr int64_t kGrainBytes = int64_t{384} << 10;
constexpr int64_t kGrainCells = 4096;

// The usual batch, whose offsets stay in the L1 cache.
constexpr int64_t kBatchCells = 512;
constexpr int64_t kShortestLine = 128;

// Scanning a mask beats jumping between its true cells down to this density.
constexpr int64_t kSparsestCompressed = 32;

void Scale(Formula& formula, int64_t factor) {
  formula.affine.constant *= factor;
  for (int64_t& stride : formula.affine.strides) stride *= factor;
  for (Lookup& lookup : formula.lookups) lookup.scale *= factor;
}

class Kernel {
 public:
  Kernel(const Plan& plan, const std::byte* source, Stores stores)
      : cells_(MergeAxes(plan)),
        source_(source),
        width_(WidthOf(plan.type.dtype)),
        stores_(stores) {
    if (cells_.mask ? Rank(cells_.shape()) > 1 : EndsInRun(cells_)) {
      const int last = Rank(cells_.shape()) - 1;
      length_ = cells_.shape()[last];
      for (int n = 0; const Formula& guard : cells_.guards)
        slopes_[n++] = guard.affine.strides[last];
      RemoveAxis(cells_, last);
      cells_ = MergeAxes(std::move(cells_));
    }
    Scale(cells_.offset, width_);
    TakeLineCuts();
  }

  // In elements; a multiple of the cell where that is short.
  int64_t grain() const {
    const int64_t elements = kGrainBytes / width_;
    return length_ > elements
               ? elements
               : std::min(elements / length_, kGrainCells) * length_;
  }

  void Run(Range range, std::byte* out) const {
    if (const std::optional<Range> span = CompressedSpan(range);
        span && cells_.mask) {
      Compress(source_ + span->begin * width_,
               cells_.mask->cells().data() + span->begin, span->size(), width_,
               stores_, out);
      return;
    }
    // Each batch is found one turn early, so that its reads can be prefetched.
    std::array<Batch, 2> batches;
    Batch* batch = &batches.front();
    Batch* next = &batches.back();
    KeptBytes kept;
    const bool guarded = !cells_.guards.empty();
    for (TakeBatch(range, *batch); !batch->empty(); std::swap(batch, next)) {
      TakeBatch(range, *next);
      out = Zero(batch->zeros_before, stores_, out);
      if (batch->count > 0) {
        if (guarded) FindKeptBytes(*batch, kept);
        MoveCells(source_, *batch, guarded ? &kept : nullptr, *next, stores_,
                  out);
      }
      out = Zero(batch->zeros_after, stores_, out + batch->count * batch->size);
    }
  }

  std::string Name(Range range) const {
    if (CompressedSpan(range)) return "compress";
    return absl::StrCat(cells_.guards.empty() && cuts_.empty() ? "" : "masked ",
                        length_ * width_, "-byte cells");
  }

 private:
  struct Batch : CellBatch {
    bool empty() const { return count + zeros_before + zeros_after == 0; }

    int64_t first = 0;  // The number of its first cell.
    int64_t skip = 0;   // The elements left out at the start of that cell.
    int64_t zeros_before = 0;  // The bytes of the cells that were cut off.
    int64_t zeros_after = 0;
  };

  bool HasLongLines() const { return cells_.shape().back() >= kShortestLine; }

  // A guard that drops whole cells from the ends of a long line is applied once
  // per batch, so that those cells are never even located.
  void TakeLineCuts() {
    const int last = Rank(cells_.shape()) - 1;
    const auto is_cut = [&](const Formula& guard) {
      return !guard.LooksUpAlong(last);
    };
    if (HasLongLines() && std::ranges::count(slopes_, 0) == kMaxGuards &&
        std::ranges::all_of(cells_.guards, is_cut)) {
      cuts_.swap(cells_.guards);
    }
  }

  void Cut(Batch& batch) const {
    Range kept{0, batch.count};
    for (const Formula& guard : cuts_) {
      int64_t value = 0;
      Evaluate(guard, cells_.shape(), batch.first, {&value, 1});
      // Keeps the cells n with value + step * n <= 0.
      const int64_t step = guard.affine.strides.back();
      if (value > 0 && step < 0)
        kept.begin = std::max(kept.begin, (value - step - 1) / -step);
      if (value <= 0 && step > 0)
        kept.end = std::min(kept.end, -value / step + 1);
      if (value > 0 && step >= 0) kept.end = 0;
    }
    kept.begin = std::min(kept.begin, kept.end);
    batch.zeros_before = kept.begin * batch.size;
    batch.zeros_after = (batch.count - kept.end) * batch.size;
    batch.first += kept.begin;
    batch.count = kept.size();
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
    Cut(batch);
    if (batch.count == 0) return;

    const std::span offsets = std::span(batch.offsets).first(batch.count);
    if (cells_.mask) {
      cells_.mask->Find(batch.first, offsets);
      for (int64_t& offset : offsets) offset *= length_ * width_;
    } else {
      Evaluate(cells_.offset, cells_.shape(), batch.first, offsets);
    }
    offsets[0] += batch.skip * width_;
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

  Plan cells_;          // Has one element per cell, and offsets in bytes.
  int64_t length_ = 1;  // Of a cell, in elements.
  std::array<int64_t, kMaxGuards> slopes_{};  // Of the guards, along a cell.
  std::vector<Formula> cuts_;
  const std::byte* source_;
  int64_t width_;
  Stores stores_;
};

}  // namespace

void Gather(const Plan& plan, const std::byte* source, Range range,
            std::byte* out) {
  if (range.size() == 0) return;
  const int64_t width = WidthOf(plan.type.dtype);
  const Stores stores = range.size() * width >= kStreamingBytes
                            ? Stores::kStreaming
                            : Stores::kCached;
  const Kernel kernel(plan, source, stores);
  ParallelFor(range, kernel.grain(), [&](Range piece) {
    kernel.Run(piece, out + (piece.begin - range.begin) * width);
    if (stores == Stores::kStreaming) FlushStreamingStores();
  });
}

std::string NameKernel(const Plan& plan) {
  return Kernel(plan, nullptr, Stores::kCached).Name({0, plan.size()});
}

}  // namespace gatherd::cpu
