#include "kernels/cpu/pool_rows.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/gather.h"
#include "kernels/cpu/reduce.h"
#include "kernels/plan/evaluate.h"
#include "kernels/plan/parallel.h"

// NOLINTBEGIN(bugprone-unchecked-optional-access): each plan has a pooling.
namespace gatherd::cpu {
namespace {

constexpr int64_t kBatchRows = 512;
constexpr int64_t kCacheLine = 64;
// One core reads this much in tens of microseconds.
constexpr int64_t kPieceBytes = 128 << 10;

// Whether each row can be reduced where it lies.
bool HasPlainRows(const Plan& plan) {
  return plan.guards.empty() && (plan.shape()[1] == 1 || EndsInRun(plan));
}

// What reading a row costs.
int64_t RowBytes(const Plan& plan) {
  return std::max(plan.shape()[1] * WidthOf(plan.type.dtype), kCacheLine);
}

// The elements of the output in one piece: whole bags, unless those are long.
int64_t GrainOf(const Plan& plan) {
  constexpr int64_t kNarrowestSlice = 512;
  const int64_t columns = plan.shape()[1];
  const int64_t bytes_per_row =
      kPieceBytes / (1 + plan.pooling->rows / plan.shape()[0]);
  const int64_t bags = bytes_per_row / RowBytes(plan);
  if (bags > 0) return bags * columns;
  return std::min(columns, std::max(bytes_per_row, kNarrowestSlice) /
                               WidthOf(plan.type.dtype));
}

// Some columns of consecutive bags.
struct Tile {
  const Plan& plan;
  std::span<const std::byte> source;
  Range bags;
  Range columns;
  std::byte* out;

  int64_t end_row() const { return plan.pooling->start(bags.end); }

  void ReduceFrom(absl::FunctionRef<RowBatch(int64_t)> next_batch) const {
    Reduce(plan.type.dtype, {*plan.pooling, bags, columns.size(), next_batch,
                             out, plan.shape()[1]});
  }
};

void PoolInPlace(const Tile& tile) {
  constexpr int64_t kBytesAhead = 8192;
  const int64_t width = WidthOf(tile.plan.type.dtype);
  const int64_t lookahead = std::max<int64_t>(
      kBytesAhead / std::max(tile.columns.size() * width, 2 * kCacheLine), 4);
  const Shape first_column{tile.plan.pooling->rows, 1};
  std::array<int64_t, kBatchRows + kBytesAhead / kCacheLine> offsets;
  tile.ReduceFrom([&](int64_t first) {
    const int64_t left = tile.end_row() - first;
    const int64_t count = std::min(left, kBatchRows);
    const int64_t known = std::min(left, count + lookahead);
    Evaluate(tile.plan.offset, first_column, first,
             std::span(offsets).first(known));
    std::fill(&offsets[known], &offsets[count + lookahead], offsets[known - 1]);
    return RowBatch{tile.source.data() + tile.columns.begin * width,
                    offsets.data(), count, lookahead};
  });
}

// Any other rows are gathered into the cache first, a few at a time.
void PoolStaged(const Tile& tile, const AmendRows& amend) {
  alignas(kCacheLine) std::array<std::byte, 64 << 10> staged;
  const Plan rows = RowsOf(tile.plan, tile.columns);
  const int64_t columns = tile.columns.size();
  const int64_t most = std::min(
      std::ssize(staged) / (columns * WidthOf(rows.type.dtype)), kBatchRows);
  std::array<int64_t, kBatchRows> offsets;
  for (int64_t n = 0; n < most; ++n) offsets[n] = n * columns;
  tile.ReduceFrom([&](int64_t first) {
    const int64_t count = std::min(tile.end_row() - first, most);
    const Range range{first * columns, (first + count) * columns};
    Gather(rows, tile.source, range, staged.data());
    if (amend) amend(rows, range, staged.data());
    return RowBatch{staged.data(), offsets.data(), count};
  });
}

void PoolPiece(const Plan& plan, std::span<const std::byte> source, Range range,
               std::byte* out, const AmendRows& amend) {
  const int64_t columns = plan.shape()[1];
  const int64_t width = WidthOf(plan.type.dtype);
  const bool in_place = !amend && HasPlainRows(plan);
  // The ends of the range may cut a bag's columns.
  while (range.size() > 0) {
    const int64_t bag = range.begin / columns;
    const int64_t first = range.begin % columns;
    const int64_t end = std::min(first + range.size(), columns);
    const int64_t bags = end - first == columns ? range.size() / columns : 1;
    for (int64_t at = first; at < end; at += kMostReducedColumns) {
      const Tile tile{plan,
                      source,
                      {bag, bag + bags},
                      {at, std::min(at + kMostReducedColumns, end)},
                      out + (at - first) * width};
      in_place ? PoolInPlace(tile) : PoolStaged(tile, amend);
    }
    range.begin += bags * (end - first);
    out += bags * (end - first) * width;
  }
}

}  // namespace

void PoolRows(const Plan& plan, std::span<const std::byte> source, Range range,
              std::byte* out, const AmendRows& amend) {
  const int64_t width = WidthOf(plan.type.dtype);
  ParallelFor(range, GrainOf(plan), [&](Range piece) {
    PoolPiece(plan, source, piece, out + (piece.begin - range.begin) * width,
              amend);
  });
}

int64_t CountPoolingPieces(const Plan& plan) {
  if (!HasPlainRows(plan))
    return CountPieces(RowsOf(plan, {0, plan.shape()[1]})) +
           plan.type.byte_size() / kPieceBytes;
  int64_t bytes = 0;
  return __builtin_mul_overflow(plan.pooling->rows + plan.shape()[0],
                                RowBytes(plan), &bytes)
             ? std::numeric_limits<int64_t>::max() / kPieceBytes
             : bytes / kPieceBytes;
}

std::string NamePoolingKernel(const Plan& plan) {
  return absl::StrCat(
      NameOf(plan.pooling->mode), " of ",
      HasPlainRows(plan) ? "rows in place" : "rows staged in the cache");
}

}  // namespace gatherd::cpu
// NOLINTEND(bugprone-unchecked-optional-access)
