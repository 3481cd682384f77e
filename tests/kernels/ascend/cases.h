// Plans of each kind that the Ascend back end tells apart.

#ifndef GATHERD_TESTS_KERNELS_ASCEND_CASES_H_
#define GATHERD_TESTS_KERNELS_ASCEND_CASES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "kernels/cpu/gather.h"
#include "kernels/cpu/pool_rows.h"
#include "kernels/plan/ops.h"

namespace gatherd::ascend {

// A source of random bytes, and a chain of ops on it.
class Case {
 public:
  Case(DType dtype, Shape shape)
      : plan_(Plan::Identity({dtype, std::move(shape)})),
        source_(pool_.Allocate(plan_.type.byte_size()).value()) {
    for (std::byte& byte : source_.bytes())
      byte = static_cast<std::byte>(random_() | 1);
  }

  const Plan& plan() const { return plan_; }
  const Buffer& source() const { return source_; }
  Range all() const { return {0, plan_.size()}; }

  Case Index(const std::vector<TensorKeyItem>& key) const {
    return Then(PlanIndex(plan_, key, Convention::kNumpy, pool_));
  }

  // x[i, j, ...] with `count` random positions on each of the leading `axes`.
  Case Take(int axes, int64_t count) {
    std::vector<TensorKeyItem> key;
    for (int axis = 0; axis < axes; ++axis) {
      const Tensor index =
          Tensor::Allocate({DType::kInt64, {count}}, pool_).value();
      for (int64_t& value : index.values<int64_t>())
        value = random_() % plan_.shape()[axis];
      key.emplace_back(index);
    }
    return Index(key);
  }

  Case MaskRows() {
    const Tensor mask =
        Tensor::Allocate({DType::kBool, {plan_.shape()[0]}}, pool_).value();
    for (uint8_t& cell : mask.values<uint8_t>()) cell = random_() % 3;
    return Index({mask});
  }

  Case Cut(Triangle triangle, int64_t diagonal) const {
    return Then(PlanTriangle(plan_, triangle, diagonal, pool_));
  }

  // Three bags of a float32 table. NaNs may differ in their bits, so this takes
  // them out of the source.
  Case Pool(BagMode mode) const {
    for (std::byte& byte : source_.bytes()) byte &= std::byte{0x3F};
    static constexpr std::array<int64_t, 6> kIds = {3, 0, 1, 1, 2, 0};
    static constexpr std::array<float, 6> kWeights = {1, 2, 3, 4, 5, 6};
    BasicBags<Tensor> bags{.indices = Tensor::View(kIds, {3, 2}), .mode = mode};
    if (mode == BagMode::kSum)
      bags.per_sample_weights = Tensor::View(kWeights, {3, 2});
    return Then(PlanEmbeddingBag(plan_, bags, pool_));
  }

  // The same result behind two guards that drop nothing, which no fast path
  // accepts.
  Case Generalized() const {
    Case result = plan_.mask ? Cut(Triangle::kLower, INT64_MAX) : *this;
    const Formula keep_all{{.strides = Dims(plan_.shape().size())}};
    result.plan_.guards.insert(result.plan_.guards.end(), 2, keep_all);
    return result;
  }

  std::vector<std::byte> OnCpu(Range range) const {
    std::vector<std::byte> bytes(range.size() * WidthOf(plan_.type.dtype));
    if (plan_.pooling) {
      cpu::PoolRows(plan_, source_.bytes(), range, bytes.data());
    } else {
      cpu::Gather(plan_, source_.bytes(), range, bytes.data());
    }
    return bytes;
  }

 private:
  Case Then(const Fused& fused) const {
    Case next = *this;
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it throws.
    next.plan_ = fused.value().value();
    return next;
  }

  MemoryPool pool_{int64_t{1} << 30};
  std::minstd_rand random_;
  Plan plan_;
  Buffer source_;
};

// One case for each operator, and one for the general path.
inline std::vector<Case> EveryPath() {
  Case cube(DType::kFloat32, {4, 5, 6});
  return {cube.Take(1, 7), cube.Take(2, 7), cube.Cut(Triangle::kLower, 0),
          cube.Cut(Triangle::kUpper, 1),
          cube.Take(1, 7).Cut(Triangle::kLower, 0)};
}

}  // namespace gatherd::ascend

#endif  // GATHERD_TESTS_KERNELS_ASCEND_CASES_H_
