#include "server/shards/excerpt.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <numeric>
#include <span>
#include <utility>

#include "base/status.h"

namespace gatherd {
namespace {

struct NumberedRun {
  int64_t start;
  int64_t number;
};

// Deals the runs into buckets first, which leaves few comparisons to
// mispredict.
void SortRuns(std::span<const int64_t> starts, std::span<NumberedRun> sorted) {
  if (starts.empty()) return;
  const auto [least, most] = std::ranges::minmax(starts);
  const size_t buckets = std::min<size_t>(starts.size(), 1 << 14);
  const int shift = std::bit_width((most - least) / buckets);
  // Where each bucket's next run goes, and so afterwards where it ends.
  std::vector<int64_t> places(buckets + 1);
  for (const int64_t start : starts) ++places[((start - least) >> shift) + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (int64_t number = 0; const int64_t start : starts)
    sorted[places[(start - least) >> shift]++] = {start, number++};
  for (int64_t begin = 0; const int64_t end : places) {
    const std::span bucket = sorted.subspan(begin, end - begin);
    if (!std::ranges::is_sorted(bucket, {}, &NumberedRun::start))
      std::ranges::sort(bucket, {}, &NumberedRun::start);
    begin = end;
  }
}

// Lays the excerpt out, given runs in the order of their starts.
class ExcerptLayout {
 public:
  // It fetches `step` elements at a time, and none from `limit` on.
  ExcerptLayout(const ShardedTensor& tensor, int64_t step, int64_t limit)
      : tensor_(tensor),
        step_(step),
        limit_(limit),
        most_runs_(std::min(
            kMaxShardReadRuns,
            kMaxShardReadBytes / (step * WidthOf(tensor.type.dtype)))) {}

  // Returns where the run starts in the excerpt.
  int64_t Add(Range run) {
    end_ = std::max(end_, run.begin);
    const int64_t start = size_ - (end_ - run.begin);
    while (end_ < run.end) Extend();
    return start;
  }

  absl::StatusOr<Buffer> Allocate(const MemoryPool& pool) {
    GATHERD_ASSIGN_OR_RETURN(
        Buffer all, pool.Allocate(size_ * WidthOf(tensor_.type.dtype)));
    for (int64_t at = 0; ShardRead& read : reads_) {
      read.destination = all.Part(at, read.bytes());
      at += read.bytes();
    }
    return all;
  }

  std::vector<ShardRead> TakeReads() { return std::move(reads_); }

 private:
  void Extend() {
    while (end_ >= shard_end_) shard_end_ = tensor_.ElementsOf(++shard_).end;
    const int64_t length = std::min({step_, shard_end_ - end_, limit_ - end_});
    if (reads_.empty() || reads_.back().shard != shard_ ||
        reads_.back().length != length ||
        std::ssize(reads_.back().starts) >= most_runs_)
      reads_.push_back({&tensor_, shard_, length});
    reads_.back().starts.push_back(end_);
    end_ += length;
    size_ += length;
  }

  const ShardedTensor& tensor_;
  const int64_t step_;
  const int64_t limit_;
  const int64_t most_runs_;
  std::vector<ShardRead> reads_;
  int64_t size_ = 0;  // Of the excerpt so far.
  int64_t end_ = 0;   // Where that ends in the tensor.
  int shard_ = -1;
  int64_t shard_end_ = 0;
};

}  // namespace

absl::StatusOr<Excerpt> PlanExcerpt(const ShardedTensor& tensor,
                                    const Runs& runs, Range range,
                                    const MemoryPool& pool) {
  const DType dtype = tensor.type.dtype;
  const int64_t width = WidthOf(dtype);
  const int64_t length = std::clamp<int64_t>(range.size(), 1, runs.length());
  const int64_t count = range.size() / length;
  GATHERD_ASSIGN_OR_RETURN(const Tensor table,
                           Tensor::Allocate({DType::kInt64, {count}}, pool));
  // At first in the tensor, and in the end in the excerpt.
  const std::span starts = table.values<int64_t>();
  const int width_shift = std::countr_zero<uint64_t>(width);
  auto next = starts.begin();
  runs.Visit(range, [&](std::span<const ByteRun> batch) {
    for (const ByteRun& run : batch) *next++ = run.source >> width_shift;
  });
  GATHERD_ASSIGN_OR_RETURN(const Tensor scratch,
                           Tensor::Allocate({DType::kInt64, {count, 2}}, pool));
  const std::span sorted = scratch.values<NumberedRun>();
  SortRuns(starts, sorted);

  ExcerptLayout layout(
      tensor,
      std::max(length, std::min(tensor.row_length(), kShortestFetch / width)),
      sorted.empty() ? 0 : sorted.back().start + length);
  for (const NumberedRun& run : sorted)
    starts[run.number] = layout.Add({run.start, run.start + length});
  GATHERD_ASSIGN_OR_RETURN(Buffer bytes, layout.Allocate(pool));
  return Excerpt{layout.TakeReads(),
                 {tensor.cpu, PlanRuns(dtype, length, table.buffer),
                  Storage::Create(std::move(bytes), *tensor.cpu)}};
}

}  // namespace gatherd
