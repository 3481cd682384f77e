// Views a plan as a list of cells, and feeds them to the loops of cells.h in
// batches: evaluate the offsets, evaluate the guards, move.

#include "kernels/cpu/gather.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <utility>

#include "kernels/cpu/cells.h"
#include "kernels/plan/evaluate.h"
#include "kernels/plan/parallel.h"

namespace gatherd::cpu {
namespace {

// An output this large would push its own start out of the cache.
constexpr int64_t kStreamingBytes = int64_t{4} << 20;

// A piece of work is this many bytes or this many cells, whichever is less.
constexpr int64_t kGrainBytes = int64_t{128} << 10;
constexpr int64_t kGrainCells = 4096;

// Scanning a mask beats jumping between its true cells down to this density.
constexpr int64_t kSparsestCompressed = 32;

// Whether the last axis is contiguous, and each guard cuts it at one point.
bool EndsInRun(const Plan& plan) {
  const int last = Rank(plan.shape()) - 1;
  if (plan.mask) return last > 0;
  const auto cuts_once = [&](const Formula& guard) {
    return std::abs(guard.affine.strides[last]) <= 1 &&
           !guard.LooksUpAlong(last);
  };
  return plan.offset.affine.strides[last] == 1 &&
         !plan.offset.LooksUpAlong(last) &&
         std::ranges::all_of(plan.guards, cuts_once);
}

class Kernel {
 public:
  Kernel(const Plan& plan, const std::byte* source, Stores stores)
      : cells_(MergeAxes(plan)),
        source_(source),
        width_(WidthOf(plan.type.dtype)),
        stores_(stores) {
    if (EndsInRun(cells_)) {
      const int last = Rank(cells_.shape()) - 1;
      length_ = cells_.shape()[last];
      for (int n = 0; const Formula& guard : cells_.guards)
        slopes_[n++] = guard.affine.strides[last];
      RemoveAxis(cells_, last);
      cells_ = MergeAxes(std::move(cells_));
    }
    cell_count_ = cells_.size();
  }

  // In elements; a multiple of the cell where that is short.
  int64_t grain() const {
    const int64_t elements = kGrainBytes / width_;
    return length_ > elements
               ? elements
               : std::min(elements / length_, kGrainCells) * length_;
  }

  void Run(Range range, std::byte* out) const {
    if (TryCompress(range, out)) return;
    int64_t cell = range.begin / length_;
    int64_t skip = range.begin % length_;
    for (int64_t left = range.size(); left > 0; skip = 0) {
      // The ends of a range may cut a cell; such a part is a batch of its own.
      const int64_t length = std::min(length_ - skip, left);
      const int64_t count =
          length == length_ ? std::min(left / length_, kBatchCells) : 1;
      RunBatch({cell, cell + count}, {skip, skip + length}, out);
      cell += count;
      left -= count * length;
      out += count * length * width_;
    }
  }

 private:
  bool TryCompress(Range range, std::byte* out) const {
    if (!cells_.mask || length_ > 1 || width_ > 8) return false;
    const Range span{cells_.mask->Find(range.begin),
                     cells_.mask->Find(range.end - 1) + 1};
    if (span.size() / kSparsestCompressed > range.size()) return false;
    Compress(source_ + span.begin * width_,
             cells_.mask->cells().data() + span.begin, span.size(), width_,
             stores_, out);
    return true;
  }

  // Moves the elements `part` of each of `cells`.
  void RunBatch(Range cells, Range part, std::byte* out) const {
    alignas(64) std::array<int64_t, kBatchCells + kLookAhead> offsets;
    const int64_t count = cells.size();
    const int64_t known =
        std::min(count + kLookAhead, cell_count_ - cells.begin);
    FindOffsets(cells.begin, std::span(offsets).first(known));
    std::fill(offsets.begin() + known, offsets.begin() + count + kLookAhead,
              offsets[known - 1]);
    CellBatch batch{source_ + part.begin * width_, width_, part.size(), count,
                    offsets.data()};

    alignas(64) std::array<int64_t, kBatchCells> keep_begin;
    alignas(64) std::array<int64_t, kBatchCells> keep_end;
    if (!cells_.guards.empty()) {
      FindKeptRanges(cells, part, keep_begin.data(), keep_end.data());
      batch.keep_begin = keep_begin.data();
      batch.keep_end = keep_end.data();
    }
    MoveCells(batch, stores_, out);
  }

  void FindOffsets(int64_t first, std::span<int64_t> offsets) const {
    if (!cells_.mask) {
      Evaluate(cells_.offset, cells_.shape(), first, offsets);
      return;
    }
    cells_.mask->Find(first, offsets);
    for (int64_t& offset : offsets) offset *= length_;
  }

  void FindKeptRanges(Range cells, Range part, int64_t* keep_begin,
                      int64_t* keep_end) const {
    std::fill_n(keep_begin, cells.size(), 0);
    std::fill_n(keep_end, cells.size(), part.size());
    alignas(64) std::array<int64_t, kBatchCells> values;
    for (int n = 0; const Formula& guard : cells_.guards) {
      const int64_t slope = slopes_[n++];
      Evaluate(guard, cells_.shape(), cells.begin,
               std::span(values).first(cells.size()));
      values[0] +=
          slope * part.begin;  // Only a batch of one starts inside its cell.
      ApplyGuard(values.data(), slope, cells.size(), keep_begin, keep_end);
    }
  }

  Plan cells_;  // Its elements are the first elements of the cells.
  int64_t cell_count_ = 0;
  int64_t length_ = 1;                        // Of a cell, in elements.
  std::array<int64_t, kMaxGuards> slopes_{};  // Of the guards, along a cell.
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

}  // namespace gatherd::cpu
