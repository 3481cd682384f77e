// The planner and the CPU kernel against the reference, on chains of valid,
// invalid and extreme steps. Each step must give the same error code, or the
// same shape and bytes.

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hwy/targets.h"
#include "kernels/cpu/gather.h"
#include "kernels/plan/ops.h"
#include "tests/fuzz/reference.h"
#include "tests/fuzz/target.h"

namespace gatherd::fuzz {
namespace {

using reference::kMaxElements;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr auto kExtremes = std::to_array<int64_t>(
    {kMax, -kMax - 1, -kMax, kMax / 2 + 1, -kMax / 2 - 1, kMax / 16,
     int64_t{1} << 32, int64_t{1} << 31, -(int64_t{1} << 31) - 1});

// The bytes have an allocation of their exact size, so that a read past them is
// seen.
Tensor Zeros(const TensorType& type) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(type.byte_size());
  return {type, Buffer::Borrow(*bytes, bytes)};
}

// Turns the fuzzer's bytes into arguments, which are mostly valid.
class Arguments {
 public:
  explicit Arguments(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool exhausted() const { return bytes_.empty(); }

  int64_t Below(int64_t bound) {
    uint64_t value = 0;
    for (int64_t span = bound - 1; span > 0 && !exhausted(); span >>= 8) {
      value = value << 8 | bytes_.front();
      bytes_ = bytes_.subspan(1);
    }
    return bound > 0 ? static_cast<int64_t>(value % bound) : 0;
  }

  bool OneIn(int64_t count) { return Below(count) == count - 1; }

  template <typename Values>
  Values::value_type OneOf(const Values& values) {
    return values[Below(std::ssize(values))];
  }

  // In [-size, size) as a rule, or just outside, or far outside.
  int64_t Position(int64_t size) {
    if (OneIn(16))
      return OneIn(2) ? OneOf(kExtremes) : OneOf(std::array{size, ~size});
    return OneIn(2) ? ~Below(size) : Below(size);
  }

  Tensor Source() {
    const DType dtype = AnyDType();
    const Tensor source = Zeros({dtype, AnyShape(Below(6), dtype)});
    std::minstd_rand random(source.buffer.size());
    for (std::byte& byte : source.buffer.bytes())
      byte = static_cast<std::byte>(1 + random() % 255);
    return source;
  }

  Tensor SelectIndex(int64_t size) {
    return Indices(AnyShape(OneIn(16) ? Below(3) : 1), size);
  }

  std::vector<TensorKeyItem> Key(const Shape& shape) {
    const Shape common = AnyShape(Below(4));
    std::vector<TensorKeyItem> key;
    int axis = 0;
    bool to_the_end = false;  // What follows an ellipsis takes the last axes.
    while (axis < Rank(shape) ? to_the_end || Below(4) != 0 : OneIn(8)) {
      const int64_t size = axis < Rank(shape) ? shape[axis] : 1;
      switch (Below(8)) {
        case 1:
          key.emplace_back(Position(size));
          break;
        case 2:
        case 3:
          key.emplace_back(Indices(BroadcastsTo(common), size));
          break;
        case 4: {
          const Tensor mask = MaskFor(shape, std::min(axis, Rank(shape)));
          key.emplace_back(mask);
          axis += Rank(mask.shape());
          continue;
        }
        case 5:
          if (OneIn(3)) {
            key.emplace_back(!OneIn(4));
          } else {
            key.insert(key.end(), OneIn(32) ? 60 : 1, NewAxis{});
          }
          continue;
        case 6:
          key.emplace_back(Ellipsis{});
          axis += static_cast<int>(Below(Rank(shape) - axis + 1));
          to_the_end = true;
          continue;
        default:
          key.emplace_back(Slice{Bound(size), Bound(size), Bound(4)});
      }
      ++axis;
    }
    return key;
  }

 private:
  DType AnyDType() {
    return static_cast<DType>(1 + Below(static_cast<int>(kLastDType)));
  }

  int64_t Extent() {
    if (OneIn(32)) return OneIn(2) ? 0 : std::max<int64_t>(OneOf(kExtremes), 0);
    return 1 + Below(OneIn(8) ? OneOf(std::array{40, 300, 10'000}) : 6);
  }

  // Halves the largest extents until a tensor of this shape can be made. An
  // empty one may keep huge ones.
  static Shape Shrink(Shape shape, DType dtype) {
    while (!CheckedByteSize(dtype, shape).ok() ||
           ElementCount(shape) > kMaxElements) {
      int64_t& largest = *std::ranges::max_element(shape);
      largest = std::min(largest / 2, kMaxElements);
    }
    return shape;
  }

  Shape AnyShape(int64_t rank, DType dtype = DType::kComplex128) {
    Shape shape(rank);
    for (int64_t& extent : shape) extent = Extent();
    return Shrink(std::move(shape), dtype);
  }

  Shape BroadcastsTo(Shape shape) {
    if (OneIn(16)) return AnyShape(Below(3));
    if (OneIn(4)) shape.erase(shape.begin(), shape.end() - Below(Rank(shape)));
    for (int64_t& extent : shape) extent = OneIn(3) ? 1 : extent;
    return Shrink(std::move(shape), DType::kComplex128);
  }

  std::optional<int64_t> Bound(int64_t size) {
    return OneIn(2) ? std::optional(Position(size)) : std::nullopt;
  }

  Tensor Indices(const Shape& shape, int64_t size) {
    const DType dtype =
        OneIn(4) ? AnyDType() : OneOf(std::array{DType::kInt64, DType::kInt32});
    const Tensor indices = Zeros({dtype, shape});
    const int64_t count = ElementCount(shape);
    const int64_t width = WidthOf(dtype);
    const auto set = [&](int64_t n, int64_t value) {
      std::memcpy(indices.buffer.data() + n * width, &value,
                  std::min<int64_t>(width, sizeof value));
    };
    std::minstd_rand random(Below(256));
    const bool ascending = OneIn(4);
    for (int64_t n = 0; n < count && size > 0; ++n)
      set(n, (ascending ? n : static_cast<int64_t>(random())) % size);
    while (count > 0 && OneIn(4)) {
      const int64_t n = Below(count);
      set(n, Position(size));
    }
    return indices;
  }

  Tensor MaskFor(const Shape& input, int axis) {
    const int64_t rank = Below(Rank(input) - axis + 1);
    Shape shape(input.begin() + axis, input.begin() + axis + rank);
    if (rank > 0 && OneIn(16)) {
      const int64_t changed = Below(rank);
      shape[changed] = Below(4);
    }
    const Tensor mask = Zeros({DType::kBool, Shrink(shape, DType::kBool)});
    std::minstd_rand random(Below(256));
    const uint64_t one_in = uint64_t{1} << Below(13);
    for (uint8_t& cell : mask.values<uint8_t>())
      cell = random() % one_in == 0 ? 1 + random() % 255 : 0;
    return mask;
  }

  std::span<const uint8_t> bytes_;
};

class Chain {
 public:
  explicit Chain(std::span<const uint8_t> bytes)
      : arguments_(bytes),
        source_(arguments_.Source()),
        base_(source_),
        plan_(Plan::Identity(source_.type)),
        expected_{source_.type, std::vector<int64_t>(plan_.size())} {
    std::ranges::iota(expected_.origins, 0);
  }

  void Run() {
    static const auto* const kTargets =
        new std::vector(hwy::SupportedAndGeneratedTargets());
    hwy::SetSupportedTargetsForTest(arguments_.OneOf(*kTargets));
    constexpr std::array kOps = {&Chain::Index, &Chain::Index, &Chain::Select,
                                 &Chain::Cut};
    for (int step = 0; step < 16 && !arguments_.exhausted(); ++step)
      (this->*arguments_.OneOf(kOps))();
  }

 private:
  Convention AnyConvention() {
    return arguments_.OneIn(2) ? Convention::kTorch : Convention::kNumpy;
  }

  void Index() {
    const std::vector<TensorKeyItem> key = arguments_.Key(plan_.shape());
    const Convention convention = AnyConvention();
    Apply(reference::Index(expected_, key, convention),
          [&] { return PlanIndex(plan_, key, convention, pool_); });
  }

  void Select() {
    const int rank = Rank(plan_.shape());
    const int64_t dim = arguments_.Position(rank);
    const Tensor index = arguments_.SelectIndex(
        dim >= -rank && dim < rank ? plan_.shape()[(dim + rank) % rank] : 1);
    const Convention convention = AnyConvention();
    Apply(reference::IndexSelect(expected_, dim, index, convention), [&] {
      return PlanIndexSelect(plan_, dim, index, convention, pool_);
    });
  }

  void Cut() {
    const bool lower = arguments_.OneIn(2);
    const int64_t diagonal =
        arguments_.Position(plan_.shape().empty() ? 1 : plan_.shape().back());
    Apply(reference::Triangle(expected_, lower, diagonal), [&] {
      return PlanTriangle(plan_, lower ? Triangle::kLower : Triangle::kUpper,
                          diagonal, pool_);
    });
  }

  // The chain goes on without a step that fails, or is too large to compute.
  void Apply(const absl::StatusOr<reference::Array>& expected,
             absl::FunctionRef<Fused()> plan_step) {
    Fused fused = plan_step();
    if (fused.ok() && !fused->has_value()) {
      base_ = Gather({0, plan_.size()}, plan_.type);
      plan_ = Plan::Identity(base_.type);
      fused = plan_step();
    }
    Require(fused.status().code() == expected.status().code());
    if (!fused.ok()) return;
    const std::optional<Plan>& plan = *fused;
    Require(plan && plan->type == expected->type);
    if (!plan || plan->size() > kMaxElements) return;
    plan_ = *plan;
    expected_ = *expected;

    const int64_t begin = arguments_.Below(plan_.size() + 1);
    CheckBytes({0, plan_.size()});
    CheckBytes({begin, begin + arguments_.Below(plan_.size() - begin + 1)});
  }

  Tensor Gather(Range range, const TensorType& type) const {
    const Tensor out = Zeros(type);
    std::ranges::fill(out.buffer.bytes(), std::byte{0xAA});
    cpu::Gather(plan_, base_.buffer.bytes(), range, out.buffer.data());
    return out;
  }

  void CheckBytes(Range range) const {
    const Tensor actual = Gather(range, {source_.dtype(), {range.size()}});
    const Tensor expected = Zeros(actual.type);
    const int64_t width = WidthOf(source_.dtype());
    for (int64_t n = 0; n < range.size(); ++n) {
      const int64_t origin = expected_.origins[range.begin + n];
      if (origin == reference::kZero) continue;
      std::memcpy(expected.buffer.data() + n * width,
                  source_.buffer.data() + origin * width, width);
    }
    Require(std::ranges::equal(actual.values<char>(), expected.values<char>()));
  }

  const MemoryPool pool_{int64_t{1} << 30};
  Arguments arguments_;
  const Tensor source_;
  Tensor base_;  // What `plan_` reads: the source, until a step does not fuse.
  Plan plan_;
  reference::Array expected_;
};

}  // namespace
}  // namespace gatherd::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gatherd::fuzz::Chain({data, size}).Run();
  return 0;
}
