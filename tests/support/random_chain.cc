#include "tests/support/random_chain.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>
#include <random>
#include <utility>

#include "kernels/plan/ops.h"

namespace gatherd {
namespace {

class ChainMaker {
 public:
  explicit ChainMaker(uint64_t seed) : random_(seed) {}

  RandomChain Make(int64_t elements) {
    constexpr std::array kDTypes = {DType::kUint8, DType::kFloat16,
                                    DType::kFloat32, DType::kInt64,
                                    DType::kComplex128};
    const Tensor source =
        Allocate(kDTypes[Below(kDTypes.size())], RandomShape(elements));
    for (std::byte& byte : source.buffer.bytes())
      byte = static_cast<std::byte>(random_() | 1);
    chain_ = {source.buffer,
              Plan::Identity(source.type),
              {source.buffer.bytes().begin(), source.buffer.bytes().end()}};

    constexpr std::array kOps = {&ChainMaker::Slices, &ChainMaker::Select,
                                 &ChainMaker::Cut, &ChainMaker::Pairs,
                                 &ChainMaker::MaskRows};
    for (int64_t steps = 1 + Below(4); steps > 0 && chain_.plan.size() > 0;
         --steps) {
      (this->*kOps[Below(kOps.size())])();
    }
    return std::move(chain_);
  }

 private:
  int64_t Below(int64_t bound) {
    return static_cast<int64_t>(random_() % bound);
  }

  Tensor Allocate(DType dtype, Shape shape) {
    return Tensor::Allocate({dtype, std::move(shape)}, pool_).value();
  }

  // Extents vary from 1 to most of the elements.
  Shape RandomShape(int64_t elements) {
    Shape shape(1 + Below(4));
    for (int64_t& extent : shape) {
      const double share =
          &extent == &shape.back() ? 1 : static_cast<double>(Below(100)) / 100;
      extent = std::max<int64_t>(1, std::llround(std::pow(elements, share)));
      elements = std::max<int64_t>(1, elements / extent);
    }
    std::ranges::shuffle(shape, random_);
    return shape;
  }

  Tensor RandomIndex(Shape shape, int64_t size) {
    Tensor index = Allocate(DType::kInt64, std::move(shape));
    for (int64_t& value : index.values<int64_t>()) value = Below(size);
    return index;
  }

  // `origin` turns an output position into an input position, or returns false
  // for a zero.
  void Apply(const Fused& fused, const Shape& shape,
             const std::function<bool(Dims&)>& origin) {
    const std::optional<Plan>& plan = fused.value();
    if (!plan) return;
    const int64_t width = WidthOf(plan->type.dtype);
    const Affine offset{0, RowMajorStrides(chain_.plan.shape())};
    std::vector<std::byte> next(ElementCount(shape) * width);
    for (int64_t n = 0; n < ElementCount(shape); ++n) {
      Dims position = Unravel(n, shape);
      if (origin(position))
        std::copy_n(&chain_.expected[offset.At(position) * width], width,
                    &next[n * width]);
    }
    chain_.plan = *plan;
    chain_.expected = std::move(next);
  }

  void Slices() {
    constexpr std::array<int64_t, 6> kSteps = {1, 1, 1, 2, -1, -3};
    Shape shape = chain_.plan.shape();
    std::vector<TensorKeyItem> key;
    Dims starts;
    Dims steps;
    for (int64_t& extent : shape) {
      const int64_t step = steps.emplace_back(kSteps[Below(kSteps.size())]);
      const int64_t skip = Below(2) * Below(1 + extent / 3);
      key.emplace_back(Slice{
          .start = starts.emplace_back(step > 0 ? skip : extent - 1 - skip),
          .step = step});
      extent = (extent - skip + std::abs(step) - 1) / std::abs(step);
    }
    Apply(PlanIndex(chain_.plan, key, Convention::kNumpy, pool_), shape,
          [&](Dims& at) {
            for (int axis = 0; axis < Rank(at); ++axis)
              at[axis] = starts[axis] + steps[axis] * at[axis];
            return true;
          });
  }

  void Select() {
    Shape shape = chain_.plan.shape();
    const int64_t dim = Below(Rank(shape));
    const int64_t size = shape[dim];
    shape[dim] = 1 + Below(2 * size);
    const Tensor index = RandomIndex({shape[dim]}, size);
    Apply(PlanIndexSelect(chain_.plan, dim, index, Convention::kNumpy, pool_),
          shape, [&](Dims& at) {
            at[dim] = index.values<int64_t>()[at[dim]];
            return true;
          });
  }

  void Cut() {
    const Shape shape = chain_.plan.shape();
    const int rank = Rank(shape);
    if (rank < 2) return;
    const bool lower = Below(2) == 0;
    const int64_t diagonal =
        Below(shape[rank - 2] + shape[rank - 1] + 1) - shape[rank - 2];
    Apply(PlanTriangle(chain_.plan, lower ? Triangle::kLower : Triangle::kUpper,
                       diagonal, pool_),
          shape, [&](const Dims& at) {
            const int64_t above = at[rank - 1] - at[rank - 2];
            return lower ? above <= diagonal : above >= diagonal;
          });
  }

  // x[i, j], where both have two axes, and either may broadcast along one.
  void Pairs() {
    Shape shape = chain_.plan.shape();
    if (Rank(shape) < 2) return;
    const Tensor rows =
        RandomIndex({shape[0], Below(2) == 0 ? 1 : shape[1]}, shape[0]);
    const Tensor columns =
        RandomIndex({Below(2) == 0 ? 1 : shape[0], shape[1]}, shape[1]);
    const auto read = [](const Tensor& index, const Dims& at) {
      return index
          .values<int64_t>()[Affine{0, RowMajorStrides(index.shape())}.At(at)];
    };
    const std::vector<TensorKeyItem> key = {rows, columns};
    Apply(PlanIndex(chain_.plan, key, Convention::kNumpy, pool_), shape,
          [&](Dims& at) {
            const int64_t row = read(rows, at);
            at[1] = read(columns, at);
            at[0] = row;
            return true;
          });
  }

  void MaskRows() {
    const Shape& input = chain_.plan.shape();
    const int64_t rank = 1 + Below(Rank(input));
    const Tensor mask =
        Allocate(DType::kBool, {input.begin(), input.begin() + rank});
    const int64_t one_in = int64_t{1} << Below(9);
    std::vector<int64_t> positions;
    for (int64_t n = 0; uint8_t& cell : mask.values<uint8_t>()) {
      cell = Below(one_in) == 0 ? 1 + Below(255) : 0;
      if (cell != 0) positions.push_back(n);
      ++n;
    }
    Shape shape(input.begin() + rank - 1, input.end());
    shape[0] = std::ssize(positions);
    const std::vector<TensorKeyItem> key = {mask};
    Apply(PlanIndex(chain_.plan, key, Convention::kNumpy, pool_), shape,
          [&](Dims& at) {
            Dims full = Unravel(positions[at[0]], mask.shape());
            full.insert(full.end(), at.begin() + 1, at.end());
            at = full;
            return true;
          });
  }

  std::mt19937_64 random_;
  const MemoryPool pool_{int64_t{1} << 32};
  RandomChain chain_;
};

}  // namespace

RandomChain MakeRandomChain(uint64_t seed, int64_t elements) {
  return ChainMaker(seed).Make(elements);
}

}  // namespace gatherd
