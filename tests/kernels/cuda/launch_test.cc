#include "kernels/cuda/launch.h"

#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/evaluate.cuh"

namespace gatherd::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

Launch Whole(const Plan& plan, int64_t source_bytes = 1024) {
  return ChooseLaunch(plan, {0, plan.size()}, source_bytes);
}

// index_select along `axis`. The table is never read, and so left out.
Plan Select(TensorType type, int axis) {
  Plan plan = Plan::Identity(std::move(type));
  Affine position{0, Dims(plan.shape().size())};
  position.strides[axis] = 1;
  plan.offset.lookups.push_back(
      {Table(), position, std::exchange(plan.offset.affine.strides[axis], 0)});
  return plan;
}

Plan Lower(TensorType type) {
  Plan plan = Plan::Identity(std::move(type));
  plan.guards.push_back({{0, {-1, 1}}});
  return plan;
}

template <typename Index>
void CheckDivision() {
  constexpr Index kMost = ~Index{0} >> 1;
  std::mt19937_64 random(1);
  for (int bits = 0; kMost >> bits > 0; ++bits) {
    const Index top = kMost >> bits;
    for (const Index value : {top, top / 2 + 1, Index(random() % top + 1)}) {
      const Index multiple = kMost / value * value;
      for (const Index n : {Index{0}, value - 1, value, multiple - 1, multiple,
                            kMost, Index(random() & kMost)}) {
        ASSERT_EQ(Divide(n, Divisor<Index>::Of(value)), n / value)
            << n << " / " << value;
      }
    }
  }
}

TEST(CudaLaunchTest, MultiplyAndShiftDividesExactly) {
  CheckDivision<uint32_t>();
  CheckDivision<uint64_t>();
}

TEST(CudaLaunchTest, ContiguousRowsMoveAsWordsWhateverTheirLength) {
  EXPECT_EQ(Whole(Select({DType::kBfloat16, {32, 64, 128}}, 1)).tier,
            Tier::kRows);
  EXPECT_EQ(Whole(Select({DType::kBfloat16, {9, 1001}}, 0)).tier, Tier::kRows);
  EXPECT_EQ(Whole(Select({DType::kUint8, {9, 3}}, 0)).tier, Tier::kRows);
  EXPECT_EQ(Whole(Lower({DType::kBool, {99, 99}})).tier, Tier::kRows);
}

TEST(CudaLaunchTest, RowsAreAlignedOnlyIfEveryWordIs) {
  const Plan rows = Select({DType::kInt32, {9, 7, 8}}, 1);
  EXPECT_EQ(NameOf(Whole(rows)), "rows, 32-bit");
  EXPECT_TRUE(ChooseLaunch(rows, {4, 9}, 1024).aligned);
  EXPECT_EQ(NameOf(ChooseLaunch(rows, {2, 9}, 1024)), "unaligned rows, 32-bit");
  const auto aligned_after = [&](auto change) {
    Plan plan = rows;
    change(plan);
    return Whole(plan).aligned;
  };
  EXPECT_FALSE(aligned_after([](Plan& p) { p.offset.affine.constant += 2; }));
  EXPECT_FALSE(aligned_after([](Plan& p) { p.offset.affine.strides[0] += 2; }));
  EXPECT_FALSE(aligned_after([](Plan& p) { p.offset.lookups[0].scale += 2; }));
  EXPECT_FALSE(aligned_after([](Plan& p) { p.type.shape[2] -= 2; }));
  // A single row may end anywhere.
  EXPECT_TRUE(Whole(Plan::Identity({DType::kUint8, {3, 333}})).aligned);
}

TEST(CudaLaunchTest, StagesRowsThatGiveManyOfTheSameColumns) {
  const Plan plan = Select({DType::kBfloat16, {1000, 2048}}, 1);
  const Launch launch = Whole(plan, kGiB);
  EXPECT_EQ(NameOf(launch), "columns, 32-bit");
  EXPECT_EQ(launch.row_bytes, 4096);
  EXPECT_EQ(launch.group_rows, kStagePicks / 2048);
  EXPECT_EQ(ChooseLaunch(plan, {0, 16 * 2048}, kGiB).tier, Tier::kElements);
}

TEST(CudaLaunchTest, StagesNothingThatDoesNotFitOrPay) {
  const auto stages_after = [](auto change) {
    Plan plan = Select({DType::kInt32, {1000, kStagePicks}}, 1);
    change(plan);
    return Whole(plan, kGiB).tier == Tier::kColumns;
  };
  EXPECT_TRUE(stages_after([](Plan&) {}));
  EXPECT_FALSE(stages_after([](Plan& p) { ++p.type.shape[1]; }));
  EXPECT_FALSE(stages_after([](Plan& p) { ++p.offset.affine.strides[0]; }));
  EXPECT_FALSE(stages_after([](Plan& p) { p.type.shape[1] = 100; }));
  EXPECT_FALSE(stages_after([](Plan& p) { p.offset.lookups[0].scale = -1; }));
  EXPECT_FALSE(stages_after([](Plan& p) { p.offset.affine.strides[0] = 1; }));
  EXPECT_FALSE(stages_after(
      [](Plan& p) { p.offset.lookups[0].position.strides[0] = 7; }));
  EXPECT_FALSE(
      stages_after([](Plan& p) { p.guards.push_back({{0, {-1, 1}}}); }));
}

TEST(CudaLaunchTest, OtherPlansMoveElements) {
  EXPECT_EQ(Whole(Select({DType::kBfloat16, {64}}, 0)).tier, Tier::kElements);
  Plan steep = Lower({DType::kBool, {9, 9}});
  steep.guards[0].affine.strides[1] = 2;
  EXPECT_EQ(Whole(steep).tier, Tier::kElements);
}

TEST(CudaLaunchTest, IsNarrowOnlyWhereEverythingFits) {
  EXPECT_EQ(Whole(Lower({DType::kUint8, {46'340, 46'340}})).form,
            Form::kNarrow);
  EXPECT_EQ(Whole(Lower({DType::kUint8, {46'341, 46'341}})).form, Form::kWide);

  const Plan rows = Select({DType::kUint8, {2, 65'536}}, 0);
  EXPECT_EQ(Whole(rows, 4 * kGiB).form, Form::kNarrow);
  EXPECT_EQ(Whole(rows, 4 * kGiB + 1).form, Form::kWide);

  Plan guarded = Lower({DType::kFloat32, {4, 4}});
  guarded.guards[0].affine.constant = -kGiB / 4;
  EXPECT_EQ(Whole(guarded).form, Form::kNarrow);
  guarded.guards[0].affine.constant = -kGiB / 2;
  EXPECT_EQ(Whole(guarded).form, Form::kWide);
  guarded.guards[0] = rows.offset;
  EXPECT_EQ(Whole(guarded).form, Form::kWide);
}

TEST(CudaLaunchTest, SpillsWhatParametersCannotHold) {
  Plan plan = Select({DType::kUint8, {4, 4}}, 0);
  plan.offset.lookups.resize(kInlineReads, plan.offset.lookups[0]);
  EXPECT_EQ(Whole(plan).form, Form::kNarrow);
  plan.offset.lookups.push_back(plan.offset.lookups[0]);
  EXPECT_EQ(Whole(plan).form, Form::kSpilled);
}

TEST(CudaLaunchTest, TheGridFollowsTheRangeUpToALimit) {
  constexpr int64_t kTile = RowTileBytes(/*aligned=*/true);
  const Plan copy = Plan::Identity({DType::kUint8, {int64_t{1} << 50}});
  const auto blocks = [&](int64_t size) {
    return ChooseLaunch(copy, {5 * kGiB, 5 * kGiB + size}, copy.size()).blocks;
  };
  EXPECT_EQ(blocks(1), 1);
  EXPECT_EQ(blocks(kTile), 1);
  EXPECT_EQ(blocks(kTile + 1), 2);
  EXPECT_EQ(blocks(8 * kGiB), 8 * kGiB / kTile);
  EXPECT_EQ(blocks(kGiB << 19), kMaxBlocks);
  EXPECT_EQ(Whole(Select({DType::kUint8, {kGiB, kGiB}}, 1)).blocks, kMaxBlocks);
}

TEST(CudaLaunchTest, ScansOnlyTheMaskBlocksThatTheRangeNeeds) {
  std::vector<std::byte> cells(5 * Mask::kBlockSize);
  for (const int block : {0, 2, 4})
    cells[block * Mask::kBlockSize + 7] = std::byte{1};
  Plan plan = Plan::Identity({DType::kUint8, {3, 10}});
  plan.mask = Mask::Count(Buffer::Borrow(cells), MemoryPool(kGiB)).value();
  const MaskScan scan =
      ChooseLaunch(plan, {12, 20}, 1024).scan.value_or(MaskScan{});
  EXPECT_EQ(scan.first, 1);
  EXPECT_EQ(scan.end, 2);
  EXPECT_EQ(scan.cells_begin, 2 * Mask::kBlockSize);
  EXPECT_EQ(scan.cells_end, 3 * Mask::kBlockSize);
}

}  // namespace
}  // namespace gatherd::cuda
