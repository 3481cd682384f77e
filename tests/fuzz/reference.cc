#include "tests/fuzz/reference.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/numeric/int128.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace gatherd::reference {
namespace {

using Item = BasicKeyItem<Tensor>;
using Wide = absl::int128;  // Nothing that is done here can overflow it.

absl::Status Invalid() { return absl::InvalidArgumentError(""); }

std::vector<Wide> ValuesOf(const Tensor& tensor) {
  const int64_t width = WidthOf(tensor.dtype());
  const bool is_signed = absl::StartsWith(NameOf(tensor.dtype()), "int");
  const Wide modulus = Wide(1) << static_cast<int>(8 * width);
  std::vector<Wide> values;
  for (int64_t at = 0; at < tensor.buffer.size(); at += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, tensor.buffer.data() + at, width);
    values.push_back(is_signed && bits >= modulus / 2 ? bits - modulus : bits);
  }
  return values;
}

bool HoldsPositions(const Tensor& tensor, Convention convention) {
  return IsInteger(tensor.dtype()) &&
         (convention == Convention::kNumpy || tensor.dtype() != DType::kUint8);
}

absl::Status CheckRange(const std::vector<Wide>& values, Wide low, Wide end) {
  const auto inside = [&](Wide value) { return low <= value && value < end; };
  return std::ranges::all_of(values, inside) ? absl::OkStatus()
                                             : absl::OutOfRangeError("");
}

// The number of the element at `position`, which may broadcast `shape`.
int64_t Flatten(std::span<const int64_t> position, const Shape& shape) {
  position = position.last(shape.size());
  int64_t flat = 0;
  for (int axis = 0; axis < Rank(shape); ++axis)
    flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
  return flat;
}

// Moves to the next position in row-major order.
void Advance(Dims& position, const Shape& shape) {
  for (int axis = Rank(shape) - 1; axis >= 0; --axis) {
    if (++position[axis] < shape[axis]) return;
    position[axis] = 0;
  }
}

// `locate` turns an output position into an input position, or none for a zero.
absl::StatusOr<Array> Tabulate(const Array& input, const Shape& shape,
                               const auto& locate) {
  if (Rank(shape) > kMaxRank) return absl::ResourceExhaustedError("");
  Wide bytes = WidthOf(input.type.dtype);
  for (const int64_t extent : shape) {
    bytes *= std::max<int64_t>(extent, 1);
    if (bytes > std::numeric_limits<int64_t>::max()) return Invalid();
  }
  Array output{{input.type.dtype, shape}, {}};
  const int64_t count = ElementCount(shape);
  if (count > kMaxElements) return output;
  Dims position(shape.size());
  for (int64_t n = 0; n < count; ++n, Advance(position, shape)) {
    const std::optional<Dims> from = locate(position);
    output.origins.push_back(
        from ? input.origins.at(Flatten(*from, input.type.shape)) : kZero);
  }
  return output;
}

// Rewrites a key as NumPy's manual describes it: as strided output axes, and
// arrays of positions that broadcast together.
class Indexing {
 public:
  Indexing(const Array& input, Convention convention)
      : input_(input), shape_(input.type.shape), convention_(convention) {}

  absl::StatusOr<Array> Apply(std::span<const Item> key) && {
    GATHERD_RETURN_IF_ERROR(CountSpareAxes(key));
    for (const Item& item : key) {
      GATHERD_RETURN_IF_ERROR(
          std::visit([this](const auto& one) { return Add(one); }, item));
    }
    while (axis_ < Rank(shape_)) GATHERD_RETURN_IF_ERROR(Add(Slice{}));

    GATHERD_ASSIGN_OR_RETURN(const Shape common, Broadcast());
    for (const auto& [axis, shape, values] : picks_) {
      if (axis == kNoAxis || std::ranges::contains(common, 0)) continue;
      GATHERD_RETURN_IF_ERROR(CheckRange(values, -shape_[axis], shape_[axis]));
    }
    const int64_t at = PlaceOfPicks();
    Shape shape;
    for (const Stride& stride : strides_) shape.push_back(stride.count);
    shape.insert(shape.begin() + at, common.begin(), common.end());
    return Tabulate(input_, shape, [&](const Dims& position) {
      return Locate(position, at, Rank(common));
    });
  }

 private:
  static constexpr int kNoAxis = -1;

  struct Stride {
    int axis;
    int64_t count;
    Wide start;
    Wide step;
  };
  struct Pick {
    int axis;
    Shape shape;
    std::vector<Wide> values;
  };

  absl::Status CountSpareAxes(std::span<const Item> key) {
    int ellipses = 0;
    spare_axes_ = Rank(shape_);
    for (const Item& item : key) {
      const auto* tensor = std::get_if<Tensor>(&item);
      if (tensor != nullptr && tensor->dtype() == DType::kBool) {
        spare_axes_ -= Rank(tensor->shape());
      } else if (tensor != nullptr && !HoldsPositions(*tensor, convention_)) {
        return Invalid();
      } else if (std::holds_alternative<Ellipsis>(item)) {
        ++ellipses;
      } else if (!std::holds_alternative<NewAxis>(item) &&
                 !std::holds_alternative<bool>(item)) {
        --spare_axes_;
      }
    }
    return ellipses > 1 || spare_axes_ < 0 ? Invalid() : absl::OkStatus();
  }

  absl::Status Add(const Slice& slice) {
    const Wide size = shape_[axis_];
    const Wide step = slice.step.value_or(1);
    if (step == 0) return Invalid();
    const auto adjust = [&](Wide bound) -> Wide {
      if (bound < 0) bound += size;
      if (bound < 0) return step < 0 ? -1 : 0;
      if (bound >= size) return step < 0 ? size - 1 : size;
      return bound;
    };
    const Wide far = step < 0 ? -size - 1 : size + 1;
    const Wide start = adjust(slice.start ? *slice.start : -far);
    const Wide stop = adjust(slice.stop ? *slice.stop : far);
    const Wide count = (stop - start + step + (step < 0 ? 1 : -1)) / step;
    strides_.push_back(
        {axis_++, static_cast<int64_t>(std::max<Wide>(count, 0)), start, step});
    layout_ += 's';
    return absl::OkStatus();
  }

  absl::Status Add(NewAxis /*unused*/) {
    strides_.push_back({kNoAxis, 1, 0, 0});
    layout_ += 's';
    return absl::OkStatus();
  }

  absl::Status Add(Ellipsis /*unused*/) {
    if (convention_ == Convention::kNumpy) layout_ += '.';
    for (int n = 0; n < spare_axes_; ++n) GATHERD_RETURN_IF_ERROR(Add(Slice{}));
    return absl::OkStatus();
  }

  absl::Status Add(bool flag) {
    picks_.push_back({kNoAxis, {flag ? 1 : 0}, {}});
    layout_ += 'p';
    return absl::OkStatus();
  }

  absl::Status Add(int64_t index) { return AddPositions({}, {index}); }

  absl::Status Add(const Tensor& tensor) {
    const std::vector<Wide> values = ValuesOf(tensor);
    if (tensor.dtype() != DType::kBool)
      return AddPositions(tensor.shape(), values);
    if (tensor.shape().empty()) return Add(values[0] != 0);

    for (int n = 0; const int64_t extent : tensor.shape()) {
      if (extent != 0 && extent != shape_[axis_]) return Invalid();
      std::vector<Wide> positions;
      Dims cell(tensor.shape().size());
      for (const Wide value : values) {
        if (value != 0) positions.emplace_back(cell[n]);
        Advance(cell, tensor.shape());
      }
      GATHERD_RETURN_IF_ERROR(AddPositions({std::ssize(positions)}, positions));
      ++n;
    }
    return absl::OkStatus();
  }

  absl::Status AddPositions(const Shape& shape,
                            const std::vector<Wide>& values) {
    if (shape.empty())
      GATHERD_RETURN_IF_ERROR(
          CheckRange(values, -shape_[axis_], shape_[axis_]));
    if (!shape.empty() || convention_ == Convention::kNumpy) layout_ += 'p';
    picks_.push_back({axis_++, shape, values});
    return absl::OkStatus();
  }

  absl::StatusOr<Shape> Broadcast() const {
    Shape reversed;
    for (const Pick& pick : picks_) {
      reversed.resize(std::max(reversed.size(), pick.shape.size()), 1);
      for (int n = 0; n < Rank(pick.shape); ++n) {
        const int64_t extent = pick.shape.rbegin()[n];
        if (extent == 1) continue;
        if (reversed[n] != 1 && reversed[n] != extent) return Invalid();
        reversed[n] = extent;
      }
    }
    return Shape(reversed.rbegin(), reversed.rend());
  }

  // How many strided axes come before those of the picks.
  int64_t PlaceOfPicks() const {
    const size_t first = layout_.find('p');
    if (first == std::string::npos ||
        layout_.find_first_not_of('p', first) < layout_.rfind('p')) {
      return 0;
    }
    return std::ranges::count(layout_.substr(0, first), 's');
  }

  Dims Locate(const Dims& position, int64_t at, int pick_rank) const {
    Dims from(shape_.size());
    for (int n = 0; const auto& [axis, count, start, step] : strides_) {
      const int64_t i = position[n < at ? n : n + pick_rank];
      if (axis != kNoAxis) from[axis] = static_cast<int64_t>(start + step * i);
      ++n;
    }
    for (const auto& [axis, shape, values] : picks_) {
      if (axis == kNoAxis) continue;
      const Wide value =
          values.at(Flatten(std::span(position).subspan(at, pick_rank), shape));
      from[axis] =
          static_cast<int64_t>(value < 0 ? value + shape_[axis] : value);
    }
    return from;
  }

  const Array& input_;
  const Shape& shape_;
  const Convention convention_;
  int spare_axes_ = 0;
  int axis_ = 0;
  std::vector<Stride> strides_;
  std::vector<Pick> picks_;
  std::string layout_;  // 's' for a stride, 'p' for a pick, '.' for a parting.
};

}  // namespace

absl::StatusOr<Array> Index(const Array& input, std::span<const Item> key,
                            Convention convention) {
  return Indexing(input, convention).Apply(key);
}

absl::StatusOr<Array> IndexSelect(const Array& input, int64_t dim,
                                  const Tensor& index, Convention convention) {
  const bool scalar = input.type.shape.empty();
  Shape shape = scalar ? Shape{1} : input.type.shape;
  if (!HoldsPositions(index, convention) || Rank(index.shape()) > 1 ||
      dim < -Rank(shape) || dim >= Rank(shape)) {
    return Invalid();
  }
  const std::vector<Wide> values = ValuesOf(index);
  if (scalar && values.size() != 1) return Invalid();
  if (dim < 0) dim += Rank(shape);
  const int64_t size = std::exchange(shape[dim], std::ssize(values));
  GATHERD_RETURN_IF_ERROR(
      CheckRange(values, convention == Convention::kNumpy ? -size : 0, size));
  if (scalar) return input;
  return Tabulate(input, shape, [&](Dims position) {
    position[dim] = static_cast<int64_t>((values[position[dim]] + size) % size);
    return position;
  });
}

absl::StatusOr<Array> Triangle(const Array& input, bool lower,
                               int64_t diagonal) {
  const int rank = Rank(input.type.shape);
  if (rank < 2) return Invalid();
  return Tabulate(input, input.type.shape, [&](const Dims& position) {
    const int64_t above = position[rank - 1] - position[rank - 2];
    const bool kept = lower ? above <= diagonal : above >= diagonal;
    return kept ? std::optional(position) : std::nullopt;
  });
}

}  // namespace gatherd::reference
