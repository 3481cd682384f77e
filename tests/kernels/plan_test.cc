// What plans look like. Their results are tested in gather_test.cc and e2e/.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/plan/bounds.h"
#include "kernels/plan/ops.h"
#include "tests/support/random_chain.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

Plan Floats(Shape shape) {
  return Plan::Identity({DType::kFloat32, std::move(shape)});
}

// Throws, and so fails the test, unless the op fused.
Plan Unwrap(const Fused& fused) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return fused.value().value();
}

TEST(BoundsTest, EveryRandomPlanPassesWithItsSource) {
  for (int seed = 0; seed < 2000; ++seed) {
    const RandomChain chain = MakeRandomChain(seed, 500);
    const int64_t width = WidthOf(chain.plan.type.dtype);
    ASSERT_THAT(CheckBounds(chain.plan, chain.source.size() / width), IsOk())
        << seed;
  }
}

TEST(BoundsTest, APlanThatStraysIsCaught) {
  const auto caught = [](const char* where) {
    return StatusIs(absl::StatusCode::kInternal, where);
  };
  const std::vector<int64_t> rows = {2, 0};
  Plan plan = Unwrap(PlanIndexSelect(Floats({3, 4}), 0, Tensor::View(rows),
                                     Convention::kNumpy, MemoryPool(1 << 20)));
  EXPECT_THAT(CheckBounds(plan, 12), IsOk());
  EXPECT_THAT(CheckBounds(plan, 11), caught("a source"));
  plan.offset.affine.constant = -1;
  EXPECT_THAT(CheckBounds(plan, 12), caught("a source"));
  plan.type.shape[0] = 3;
  EXPECT_THAT(CheckBounds(plan, 12), caught("a table"));
}

class PlanTest : public testing::Test {
 protected:
  Fused Index(const Plan& input, const std::vector<TensorKeyItem>& key) {
    return PlanIndex(input, key, Convention::kNumpy, pool_);
  }
  Fused Select(const Plan& input, int64_t dim, const Tensor& index) {
    return PlanIndexSelect(input, dim, index, Convention::kNumpy, pool_);
  }

  const MemoryPool pool_{1 << 30};
};

TEST_F(PlanTest, APlanIsUntouchedByAClientsLaterWritesToItsIndices) {
  const Tensor ids =
      Tensor::Allocate({DType::kInt64, {3}}, pool_, Sharing::kExported).value();
  std::ranges::copy(std::array{3, 0, 3}, ids.values<int64_t>().begin());
  const Plan rows = Unwrap(Select(Floats({4, 8}), 0, ids));
  std::ranges::fill(ids.values<int64_t>(), 99);
  ASSERT_THAT(rows.offset.lookups, SizeIs(1));
  const Table& table = rows.offset.lookups[0].table;
  EXPECT_THAT((std::array{table[0], table[1], table[2]}), ElementsAre(3, 0, 3));

  const Tensor cells = Tensor::Allocate({DType::kBool, {4}}, pool_).value();
  std::ranges::copy(std::array{0, 0, 7, 0}, cells.values<uint8_t>().begin());
  const std::optional<Mask> mask = Unwrap(Index(Floats({4}), {cells})).mask;
  std::ranges::fill(cells.values<bool>(), true);
  EXPECT_EQ(mask ? mask->Find(0) : -1, 2);
}

TEST_F(PlanTest, TablesAreNarrowUnlessTheAxisIsTooLong) {
  constexpr int64_t kLongestNarrow = std::numeric_limits<int32_t>::max();
  const std::vector<int64_t> ids = {-1, 0};
  for (const int64_t size : {kLongestNarrow, kLongestNarrow + 1, 1L << 40}) {
    const Plan plan = Unwrap(Select(Floats({size}), 0, Tensor::View(ids)));
    const Table& table = plan.offset.lookups[0].table;
    EXPECT_EQ(table.narrow, size == kLongestNarrow);
    EXPECT_EQ(table[0], size - 1);
  }
}

TEST_F(PlanTest, IndicesThatCannotChangeAreNotCopied) {
  const std::vector<int32_t> ids = {3, 0};
  const Tensor index = Tensor::View(ids);
  const Plan plan = Unwrap(Select(Floats({4}), 0, index));
  EXPECT_EQ(plan.offset.lookups[0].table.buffer.data(), index.buffer.data());
}

TEST_F(PlanTest, ANegativeInt32WrapsOnAnAxisThatItsBitsWouldFit) {
  const std::vector<int32_t> ids = {-1, 0};
  const Plan plan = Unwrap(Select(Floats({1L << 40}), 0, Tensor::View(ids)));
  EXPECT_EQ(plan.offset.lookups[0].table[0], (1L << 40) - 1);
}

TEST_F(PlanTest, TheFirstBadIndexIsNamedWhicheverThreadFindsOneFirst) {
  std::vector<int64_t> ids(1 << 22);
  std::fill(ids.begin() + 2'000'000, ids.end(), 4);
  for (int attempt = 0; attempt < 10; ++attempt) {
    EXPECT_THAT(Select(Floats({4}), 0, Tensor::View(ids)),
                StatusIs(absl::StatusCode::kOutOfRange, "index[2000000] is 4"));
  }
}

TEST_F(PlanTest, NarrowingHidesNoBadIndex) {
  const std::vector<int64_t> ids = {0, (int64_t{1} << 32) + 1};
  EXPECT_THAT(
      Select(Floats({4}), 0, Tensor::View(ids)),
      StatusIs(absl::StatusCode::kOutOfRange, "index[1] is 4294967297"));
}

TEST_F(PlanTest, RowsColumnsAndTrilComposeWithoutNewTables) {
  const std::vector<int64_t> ids = {2, 1, 0};
  Plan plan = Unwrap(Select(Floats({4, 8}), 0, Tensor::View(ids)));
  plan = Unwrap(Select(plan, 1, Tensor::View(ids)));
  plan = Unwrap(PlanTriangle(plan, Triangle::kLower, 0, pool_));
  EXPECT_THAT(plan.offset.lookups, SizeIs(2));
  EXPECT_THAT(plan.guards, SizeIs(1));
  EXPECT_EQ(pool_.bytes_allocated(), 0);
}

TEST_F(PlanTest, AnOuterProductOfATableDoesNotFuse) {
  const std::vector<int64_t> zeros(1000);
  const Plan table = Unwrap(
      Index(Floats({5}), {Tensor::View(std::span(zeros).first(4), {2, 2})}));
  const Fused outer =
      Index(table, {Tensor::View(zeros, {1000, 1}), Tensor::View(zeros)});
  ASSERT_THAT(outer, IsOk());
  EXPECT_FALSE(outer->has_value());
  EXPECT_THAT(
      Unwrap(Index(table, {Tensor::View(zeros), Tensor::View(zeros)})).shape(),
      ElementsAre(1000));
}

TEST_F(PlanTest, APlainMaskIsCountedButNotExpanded) {
  const Tensor mask =
      Tensor::Allocate({DType::kBool, {1000, 1000}}, MemoryPool(1 << 30))
          .value();
  std::ranges::fill(mask.values<bool>(), true);
  const Plan plan = Unwrap(Index(Floats({1000, 1000, 3}), {mask}));
  EXPECT_THAT(plan.shape(), ElementsAre(1'000'000, 3));
  EXPECT_THAT(plan.offset.lookups, IsEmpty());
  EXPECT_LT(pool_.bytes_allocated(), mask.buffer.size() / 8 + 4096);
}

TEST_F(PlanTest, HugeStepsComposeWithoutOverflow) {
  Plan plan = Unwrap(Index(Floats({10, 7}), {Slice{.step = int64_t{1} << 62}}));
  plan =
      Unwrap(Index(plan, {Slice{.step = 4},
                          Slice{.step = std::numeric_limits<int64_t>::min()}}));
  EXPECT_EQ(plan.offset.affine, (Affine{6, {0, 0}}));
}

TEST_F(PlanTest, EachStepIsCheckedAgainstItsOwnInput) {
  const Plan head = Unwrap(Index(Floats({10}), {Slice{.stop = 3}}));
  EXPECT_THAT(Index(head, {3}), StatusIs(absl::StatusCode::kOutOfRange,
                                         "key[0] is 3, but dim 0 has size 3"));
  EXPECT_THAT(Index(head, {2}), IsOk());
}

TEST_F(PlanTest, ABroadcastWhoseSizeOverflowsIsRefused) {
  const std::vector<int64_t> zeros(1 << 16);
  std::vector<TensorKeyItem> key;
  for (Shape shape = {1 << 16}; Rank(shape) <= 4; shape.push_back(1))
    key.emplace_back(Tensor::View(zeros, shape));
  EXPECT_THAT(Index(Floats({1, 1, 1, 1}), key),
              StatusIs(absl::StatusCode::kInvalidArgument, "overflows"));
  key.pop_back();
  EXPECT_EQ(Unwrap(Index(Floats({1, 1, 1}), key)).size(), int64_t{1} << 48);
}

TEST_F(PlanTest, MergeAxesJoinsWhatIsContiguous) {
  EXPECT_THAT(MergeAxes(Floats({2, 1, 3, 4})).shape(), ElementsAre(24));
  EXPECT_THAT(MergeAxes(Floats({})).shape(), ElementsAre(1));
  const Plan triangles =
      Unwrap(PlanTriangle(Floats({2, 3, 4, 5}), Triangle::kLower, 0, pool_));
  EXPECT_THAT(MergeAxes(triangles).shape(), ElementsAre(6, 4, 5));
}

}  // namespace
}  // namespace gatherd
