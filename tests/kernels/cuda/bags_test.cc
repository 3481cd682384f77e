// embedding_bag, on whichever runtime is linked: the stand-in or the real one.

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/vendor.h"
#include "tests/support/backend_harness.h"
#include "tests/support/random_bags.h"

namespace gatherd::cuda {
namespace {

constexpr int kBagSeeds = 1280;

class CudaBagsTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<int> count = GetVendor().count_devices();
    if (!count.ok()) GTEST_SKIP() << count.status();
    backend_ = GetVendor().open(0, 0).value();
  }

  std::unique_ptr<Backend> backend_;
};

std::string KernelOf(const RandomChain& bags, Range range) {
  return GetVendor().name_kernel(bags.plan, range, bags.source.size());
}

TEST_F(CudaBagsTest, EveryKernelMatchesTheReferenceInEveryDTypeAndMode) {
  BackendHarness harness(*backend_);
  std::set<std::string> seen;
  for (int seed = 0; seed < kBagSeeds && !HasFailure(); ++seed) {
    const RandomChain bags = MakeBags(RandomRecipe(seed), seed);
    harness.CheckBags(bags, seed);
    seen.insert(KernelOf(bags, {0, bags.plan.size()}) +
                std::to_string(seed % 16));
  }
  EXPECT_EQ(seen.size(), 3 * 16);
}

TEST_F(CudaBagsTest, RowsMoveAsWordsIfTheRangeCutsNone) {
  const RandomChain bags =
      MakeBags({.columns = 24, .lengths = {3, 0, 17, 8}}, /*seed=*/1);
  BackendHarness harness(*backend_);
  for (int64_t begin = 0; begin < 30; ++begin) {
    for (const int64_t end : {76, 77}) {
      EXPECT_EQ(KernelOf(bags, {begin, end}), begin % 4 == 0 && end % 4 == 0
                                                  ? "bags of rows"
                                                  : "bags of unaligned rows");
      harness.CheckBagsIn(bags, {begin, end});
    }
  }
}

TEST_F(CudaBagsTest, TheRowsTakeNoMemory) {
  const RandomChain bags =
      MakeBags({.columns = 256, .lengths = {4000}}, /*seed=*/1);
  const int64_t operands = bags.source.size() + TableBytes(bags.plan);
  const auto backend = GetVendor().open(0, operands + 2048).value();
  BackendHarness(*backend).CheckBags(bags, /*seed=*/0);
}

}  // namespace
}  // namespace gatherd::cuda
