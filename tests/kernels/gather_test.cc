#include "kernels/cpu/gather.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tests/support/random_chain.h"

namespace gatherd {
namespace {

// Runs a range into a misaligned buffer with sentinels on both sides.
testing::AssertionResult GathersRight(const RandomChain& chain, Range range,
                                      int64_t misalignment) {
  constexpr int64_t kMargin = 128;
  const int64_t width = WidthOf(chain.plan.type.dtype);
  std::vector<std::byte> actual(range.size() * width + 2 * kMargin,
                                std::byte{0xAA});
  std::vector<std::byte> expected = actual;
  std::copy_n(chain.expected.begin() + range.begin * width,
              range.size() * width, expected.begin() + 64 + misalignment);
  cpu::Gather(chain.plan, chain.source.data(), range,
              actual.data() + 64 + misalignment);
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "wrong in [" << range.begin << ", " << range.end << ") of "
         << FormatShape(chain.plan.shape());
}

// Checks the whole output and a random range, with every instruction set.
void CheckChains(int count, int64_t elements) {
  std::mt19937_64 random(elements);
  for (int seed = 0; seed < count; ++seed) {
    const RandomChain chain = MakeRandomChain(seed, elements);
    const int64_t size = chain.plan.size();
    ASSERT_EQ(chain.plan.type.byte_size(), chain.expected.size())
        << "seed " << seed;
    const auto below = [&](int64_t bound) {
      return static_cast<int64_t>(random() % bound);
    };
    hwy::SetSupportedTargetsForTest(0);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      const int64_t begin = below(size + 1);
      ASSERT_TRUE(GathersRight(chain, {0, size}, 0))
          << "seed " << seed << " on " << hwy::TargetName(target);
      ASSERT_TRUE(GathersRight(chain, {begin, begin + below(size - begin + 1)},
                               below(64)))
          << "seed " << seed << " on " << hwy::TargetName(target);
    }
  }
}

TEST(GatherTest, MatchesTheReferenceOnTinyChains) { CheckChains(5000, 60); }

TEST(GatherTest, MatchesTheReferenceAcrossBatches) { CheckChains(600, 20'000); }

TEST(GatherTest, MatchesTheReferenceWithThreadsAndStreamingStores) {
  CheckChains(40, 1'500'000);
}

}  // namespace
}  // namespace gatherd
