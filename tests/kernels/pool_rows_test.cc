#include "kernels/cpu/pool_rows.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/plan/runs.h"
#include "tests/support/fenced_copy.h"
#include "tests/support/random_bags.h"

namespace gatherd {
namespace {

// Runs a range into a misaligned buffer with sentinels on both sides.
bool PoolsRight(const RandomChain& bags, std::span<const std::byte> source,
                Range range, const cpu::AmendRows& amend = nullptr) {
  constexpr int64_t kMargin = 67;
  const DType dtype = bags.plan.type.dtype;
  const int64_t size = range.size() * WidthOf(dtype);
  std::vector<std::byte> out(size + 2 * kMargin, std::byte{0xAA});
  cpu::PoolRows(bags.plan, source, range, &out[kMargin], amend);
  const std::vector<std::byte> actual(&out[kMargin], &out[kMargin + size]);
  out.erase(out.begin() + kMargin, out.end() - kMargin);
  return std::ranges::count(out, std::byte{0xAA}) == 2 * kMargin &&
         SameNumbers(dtype, actual,
                     std::span(bags.expected)
                         .subspan(range.begin * WidthOf(dtype), size));
}

Range SomeOf(const Plan& plan, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto begin = static_cast<int64_t>(random() % plan.size());
  return {begin,
          begin + 1 + static_cast<int64_t>(random() % (plan.size() - begin))};
}

TEST(PoolRowsTest, MatchesTheReferenceWithEveryInstructionSet) {
  for (int seed = 0; seed < 640; ++seed) {
    const RandomChain bags = MakeBags(RandomRecipe(seed), seed);
    const FencedCopy source(bags.source, /*at_end=*/seed % 3 != 0);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      for (const Range range :
           {Range{0, bags.plan.size()}, SomeOf(bags.plan, seed)}) {
        ASSERT_TRUE(PoolsRight(bags, source.bytes(), range))
            << "seed " << seed << " on " << hwy::TargetName(target);
      }
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(PoolRowsTest, CutsLongBagsAndWideRowsForItsThreads) {
  for (const RowLayout layout : {RowLayout::kPlain, RowLayout::kGuarded}) {
    const RandomChain bags = MakeBags(
        {.layout = layout, .columns = 2500, .lengths = {1300, 0, 3, 600}}, 1);
    EXPECT_TRUE(PoolsRight(bags, bags.source.bytes(), {0, bags.plan.size()}));
    EXPECT_TRUE(PoolsRight(bags, bags.source.bytes(), {1111, 9999}));
  }
}

TEST(PoolRowsTest, ReducesTheAmendedRows) {
  for (int seed = 0; seed < 128; ++seed) {
    const RandomChain bags = MakeBags(RandomRecipe(seed), seed);
    const auto put_back = [&](const Plan& rows, Range range, std::byte* out) {
      Runs(rows).Visit(range, [&](std::span<const ByteRun> runs) {
        for (const ByteRun& run : runs)
          std::memcpy(out + run.output, bags.source.data() + run.source,
                      run.size);
      });
    };
    const std::vector<std::byte> overwritten(bags.source.size(),
                                             std::byte{0x3C});
    ASSERT_TRUE(
        PoolsRight(bags, overwritten, SomeOf(bags.plan, seed), put_back))
        << "seed " << seed;
  }
}

TEST(PoolRowsTest, NeedsNoByteBesideItsReads) {
  for (int seed = 0; seed < 256; ++seed) {
    const RandomChain bags = MakeBags(RandomRecipe(seed), seed);
    Range range = SomeOf(bags.plan, seed);
    range.end =
        range.begin + ElementsWithin(bags.plan, range, 1 << (seed % 20));
    std::vector<std::byte> fetched(bags.source.size(), std::byte{0x3C});
    const Reads reads = ReadsOf(bags.plan, range);
    Runs(reads.plan).Visit(reads.range, [&](std::span<const ByteRun> runs) {
      for (const ByteRun& run : runs)
        std::memcpy(&fetched[run.source], bags.source.data() + run.source,
                    run.size);
    });
    ASSERT_TRUE(PoolsRight(bags, fetched, range)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gatherd
