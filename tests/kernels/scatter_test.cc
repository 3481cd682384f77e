// Runs, sectors and writes, on the plans of random chains.

#include "kernels/cpu/scatter.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/plan/runs.h"
#include "kernels/plan/sectors.h"
#include "tests/support/random_chain.h"

namespace gatherd {
namespace {

constexpr int kChains = 2000;

std::vector<std::byte> ReadByRuns(const Plan& plan,
                                  std::span<const std::byte> source,
                                  Range range) {
  std::vector<std::byte> out(range.size() * WidthOf(plan.type.dtype));
  Runs(plan).Visit(range, [&](std::span<const ByteRun> runs) {
    for (const ByteRun& run : runs)
      std::ranges::copy(source.subspan(run.source, run.size), &out[run.output]);
  });
  return out;
}

TEST(Runs, MakeUpAnyRangeOfTheOutput) {
  for (int seed = 0; seed < kChains; ++seed) {
    const RandomChain chain = MakeRandomChain(seed, 3000);
    const int64_t size = chain.plan.size();
    const int64_t width = WidthOf(chain.plan.type.dtype);
    for (const Range range :
         {Range{0, size}, Range{size / 3, size - size / 5}}) {
      ASSERT_TRUE(std::ranges::equal(
          ReadByRuns(chain.plan, chain.source.bytes(), range),
          std::span(chain.expected)
              .subspan(range.begin * width, range.size() * width)))
          << "seed " << seed;
    }
  }
}

TEST(Scatters, GiveTheSameInPlaceAndInPackedSectors) {
  int changed = 0;
  for (int seed = 0; seed < kChains; ++seed) {
    RandomChain chain = MakeRandomChain(seed, 3000);
    if (!chain.plan.guards.empty()) continue;
    std::ranges::reverse(chain.expected);
    const Tensor values{chain.plan.type, Buffer::Borrow(chain.expected)};
    const Scatter scatter =
        PlanScatter(chain.plan, values, std::nullopt).value();
    std::vector<std::byte> in_place(std::from_range, chain.source.bytes());
    cpu::Apply(scatter, in_place);
    changed += std::ranges::equal(in_place, chain.source.bytes()) ? 0 : 1;

    SectorSet touched;
    touched.Add(chain.plan);
    const std::vector<int64_t> sectors = touched.Take();
    std::vector<std::byte> packed(sectors.size() * kSectorBytes);
    PackSectors(chain.source.bytes(), sectors, packed.data());
    cpu::Apply(scatter, packed, sectors);
    UnpackSectors(packed.data(), sectors, chain.source.bytes());
    ASSERT_TRUE(std::ranges::equal(in_place, chain.source.bytes()))
        << "seed " << seed;
  }
  EXPECT_GT(changed, kChains / 10);
}

}  // namespace
}  // namespace gatherd
