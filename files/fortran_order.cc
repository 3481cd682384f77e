// The tensor is seen as a matrix whose columns are its last axis, and whose
// rows are all the others. A column is contiguous in the file and a row in
// memory, so a tile of both is read in long runs and fills whole cache lines.

#include "files/fortran_order.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <span>
#include <vector>

#include "base/status.h"

namespace gatherd {
namespace {

// Enough to fill a cache line with the narrowest dtype.
constexpr int64_t kMinTileColumns = 64;

// Visits the rows in the file's order, and knows where each starts in memory.
class RowWalk {
 public:
  RowWalk(const Shape& shape, int64_t first_row)
      : shape_(shape),
        strides_(RowMajorStrides(shape)),
        position_(shape.size() - 1) {
    for (int axis = 0; axis < Rank(position_); ++axis) {
      position_[axis] = first_row % shape_[axis];
      first_row /= shape_[axis];
      start_ += position_[axis] * strides_[axis];
    }
  }

  int64_t start() const { return start_; }

  void Advance() {
    for (int axis = 0; axis < Rank(position_); ++axis) {
      start_ += strides_[axis];
      if (++position_[axis] < shape_[axis]) return;
      start_ -= shape_[axis] * strides_[axis];
      position_[axis] = 0;
    }
  }

 private:
  Shape shape_;
  Dims strides_;
  Dims position_;
  int64_t start_ = 0;
};

// An entry's bytes without the rows that are not chosen, which leave a gap
// after each run of those that are.
class ChosenBytes {
 public:
  ChosenBytes(const InputFile& file, const FileEntry& entry)
      : file_(file), offset_(entry.bytes.begin), run_(entry.bytes.size()) {
    if (!entry.rows) return;
    const int64_t width = WidthOf(entry.type.dtype);
    offset_ += entry.rows->begin * width;
    run_ = entry.rows->size() * width;
    gap_ = entry.type.shape.front() * width - run_;
  }

  absl::Status Read(int64_t at, std::span<std::byte> bytes) const {
    if (gap_ == 0) return file_.Read(offset_ + at, bytes);
    // Short gaps are read too, or each few bytes would take a system call.
    constexpr int64_t kSpanBytes = 256 << 10;
    const int64_t runs = std::max<int64_t>(kSpanBytes / (run_ + gap_), 1);
    std::vector<std::byte> span;
    for (std::byte* out = bytes.data(); out < std::to_address(bytes.end());) {
      const int64_t left = std::to_address(bytes.end()) - out;
      const int64_t end =
          at + std::min({left, runs * run_ - at % run_, kSpanBytes});
      const int64_t start = InFile(at);
      span.resize(InFile(end - 1) + 1 - start);
      GATHERD_RETURN_IF_ERROR(file_.Read(start, span));
      for (int64_t size = 0; at < end; at += size) {
        size = std::min(end - at, run_ - at % run_);
        out = std::copy_n(&span[InFile(at) - start], size, out);
      }
    }
    return absl::OkStatus();
  }

 private:
  int64_t InFile(int64_t at) const { return offset_ + at + at / run_ * gap_; }

  const InputFile& file_;
  int64_t offset_;
  int64_t run_;
  int64_t gap_ = 0;
};

struct Tile {
  Range rows;
  Range columns;
};

template <int64_t Width>
void Transpose(const std::byte* in, Tile tile, const Shape& shape,
               std::byte* out) {
  RowWalk walk(shape, tile.rows.begin);
  for (int64_t row = 0; row < tile.rows.size(); ++row, walk.Advance()) {
    std::byte* to = out + (walk.start() + tile.columns.begin) * Width;
    for (int64_t column = 0; column < tile.columns.size(); ++column) {
      std::memcpy(to + column * Width,
                  in + (column * tile.rows.size() + row) * Width, Width);
    }
  }
}

auto TransposeFor(int64_t width) {
  switch (width) {
    case 1:
      return Transpose<1>;
    case 2:
      return Transpose<2>;
    case 4:
      return Transpose<4>;
    case 8:
      return Transpose<8>;
    default:
      return Transpose<16>;
  }
}

}  // namespace

absl::Status ReadFortranOrder(const InputFile& file, const FileEntry& entry,
                              const Tensor& tensor, const MemoryPool& pool,
                              int64_t tile_bytes) {
  const ChosenBytes chosen(file, entry);
  Shape shape;
  std::ranges::remove_copy(tensor.shape(), std::back_inserter(shape), 1);
  if (Rank(shape) < 2 || ElementCount(shape) == 0)
    return chosen.Read(0, tensor.buffer.bytes());

  const int64_t width = WidthOf(tensor.dtype());
  const int64_t columns = shape.back();
  const int64_t rows = ElementCount(shape) / columns;
  const int64_t tile_elements = tile_bytes / width;
  const int64_t tile_columns =
      std::min(columns, std::max(kMinTileColumns, tile_elements / rows));
  const int64_t tile_rows = std::min(rows, tile_elements / tile_columns);
  GATHERD_ASSIGN_OR_RETURN(const Buffer scratch,
                           pool.Allocate(tile_rows * tile_columns * width));

  const auto read = [&](Tile tile) -> absl::Status {
    // Whole columns adjoin in the file, and so make one run.
    const int64_t step = tile.rows.size() == rows ? tile.columns.size() : 1;
    const int64_t column_bytes = tile.rows.size() * width;
    for (int64_t i = 0; i < tile.columns.size(); i += step) {
      const int64_t first = (tile.columns.begin + i) * rows + tile.rows.begin;
      GATHERD_RETURN_IF_ERROR(chosen.Read(
          first * width,
          scratch.bytes().subspan(i * column_bytes, step * column_bytes)));
    }
    return absl::OkStatus();
  };
  for (int64_t column = 0; column < columns; column += tile_columns) {
    for (int64_t row = 0; row < rows; row += tile_rows) {
      const Tile tile{{row, std::min(row + tile_rows, rows)},
                      {column, std::min(column + tile_columns, columns)}};
      GATHERD_RETURN_IF_ERROR(read(tile));
      TransposeFor(width)(scratch.data(), tile, shape, tensor.buffer.data());
    }
  }
  return absl::OkStatus();
}

}  // namespace gatherd
