#include "kernels/ascend/bags.h"

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/ascend/vendor.h"
#include "tests/standins/ascend/machine.h"
#include "tests/support/backend_harness.h"
#include "tests/support/random_bags.h"

namespace gatherd::ascend {
namespace {

class AscendBagsTest : public testing::Test {
 protected:
  // How far a counter has risen since this was last asked.
  static int64_t Take(standin::Counter counter) {
    return standin::cann::FindDevice(0)->faults.counter(counter).exchange(0);
  }

  static std::string KernelOf(const RandomChain& bags) {
    return GetVendor().name_kernel(bags.plan, {0, bags.plan.size()},
                                   bags.source.size());
  }

  std::unique_ptr<Backend> backend_ = GetVendor().open(0, 0).value();
  BackendHarness harness_{*backend_};
};

TEST_F(AscendBagsTest, MatchesTheReference) {
  for (int seed = 0; seed < 1280 && !HasFailure(); ++seed)
    harness_.CheckBags(MakeBags(RandomRecipe(seed), seed), seed);
}

TEST_F(AscendBagsTest, OnlyTheResultOfAFloat32SumOrMeanLeavesTheDevice) {
  using enum standin::Counter;
  for (int seed = 0; seed < 16; ++seed) {
    BagsRecipe recipe = RandomRecipe(seed);
    recipe.columns = 6;
    recipe.lengths = {0, 40, 1, 0};
    const RandomChain bags = MakeBags(recipe, seed);
    Take(kLaunches);
    Take(kBytesToHost);
    harness_.CheckBagsIn(bags, {0, bags.plan.size()});
    EXPECT_EQ(Take(kLaunches), 1);
    if (recipe.dtype == DType::kFloat32 && recipe.mode != BagMode::kMax) {
      EXPECT_EQ(KernelOf(bags), "aclnnEmbeddingBag");
      EXPECT_EQ(Take(kBytesToHost), bags.plan.type.byte_size());
    } else {
      EXPECT_EQ(KernelOf(bags), "aclnnIndexSelect, then reduced on the host");
    }
  }
}

TEST_F(AscendBagsTest, SumsFillTheirBuffersAndGoPastThem) {
  BagsRecipe recipe{.columns = 2, .lengths = std::vector<int64_t>(70'000)};
  recipe.lengths[0] = 1;
  recipe.lengths.insert(recipe.lengths.end(),
                        {kMaxSumEntries - 1, kMaxSumEntries, 5, 0});
  for (const bool weighted : {false, true}) {
    recipe.mode = weighted ? BagMode::kSum : BagMode::kMean;
    recipe.weighted = weighted;
    for (const int seed : {0, 1})
      harness_.CheckBags(MakeBags(recipe, seed), seed);
  }
}

TEST_F(AscendBagsTest, ALongBagIsReducedSomeColumnsAtATime) {
  const RandomChain bags = MakeBags({.dtype = DType::kFloat64,
                                     .weighted = true,
                                     .columns = 96,
                                     .lengths = {2, 0, 16'384, 3}},
                                    /*seed=*/0);
  const auto front = [&](int64_t begin, int64_t bytes) {
    const Box box = FrontBox(bags.plan, {begin, bags.plan.size()}, bytes);
    return Shape{box.bags.size(), box.rows.size(), box.columns.size()};
  };
  EXPECT_EQ(front(0, 8 << 20), (Shape{2, 2, 96}));
  EXPECT_EQ(front(2 * 96, 8 << 20), (Shape{1, 16'384, 64}));
  EXPECT_EQ(front(2 * 96 + 64, 8 << 20), (Shape{1, 16'384, 32}));
  EXPECT_EQ(front(2 * 96, 1024), (Shape{1, 16'384, 1}));
  harness_.CheckBags(bags, /*seed=*/0);
}

}  // namespace
}  // namespace gatherd::ascend
