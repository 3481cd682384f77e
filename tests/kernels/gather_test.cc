#include "kernels/cpu/gather.h"

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tests/support/fenced_copy.h"
#include "tests/support/random_chain.h"

namespace gatherd {
namespace {

// Runs a range into a misaligned buffer with sentinels on both sides.
testing::AssertionResult GathersRight(const RandomChain& chain,
                                      const FencedCopy& source, Range range,
                                      int64_t misalignment) {
  constexpr int64_t kMargin = 128;
  const int64_t width = WidthOf(chain.plan.type.dtype);
  std::vector<std::byte> actual(range.size() * width + 2 * kMargin,
                                std::byte{0xAA});
  std::vector<std::byte> expected = actual;
  std::copy_n(chain.expected.begin() + range.begin * width,
              range.size() * width, expected.begin() + 64 + misalignment);
  cpu::Gather(chain.plan, source.bytes(), range,
              actual.data() + 64 + misalignment);
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "wrong in [" << range.begin << ", " << range.end << ") of "
         << FormatShape(chain.plan.shape());
}

// The last word of the kernel's name, and whether it bypasses the cache.
std::string KindOf(const Plan& plan) {
  const std::string name = cpu::NameKernel(plan);
  return (plan.type.byte_size() >= cpu::kStreamingBytes ? "streamed " : "") +
         name.substr(name.rfind(' ') + 1);
}

// Checks the whole output and a random range, with every instruction set. Each
// of `kinds` must come up.
void CheckChains(int count, int64_t elements,
                 const std::vector<std::string>& kinds) {
  std::map<std::string, int> tally;
  std::mt19937_64 random(elements);
  for (int seed = 0; seed < count; ++seed) {
    const RandomChain chain = MakeRandomChain(seed, elements);
    const FencedCopy source(chain.source, /*at_end=*/seed % 2 == 0);
    const int64_t size = chain.plan.size();
    if (size > 0) ++tally[KindOf(chain.plan)];
    ASSERT_EQ(chain.plan.type.byte_size(), chain.expected.size())
        << "seed " << seed;
    const auto below = [&](int64_t bound) {
      return static_cast<int64_t>(random() % bound);
    };
    hwy::SetSupportedTargetsForTest(0);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      const int64_t begin = below(size + 1);
      ASSERT_TRUE(GathersRight(chain, source, {0, size}, 0))
          << "seed " << seed << " on " << hwy::TargetName(target);
      ASSERT_TRUE(GathersRight(
          chain, source, {begin, begin + below(size - begin + 1)}, below(64)))
          << "seed " << seed << " on " << hwy::TargetName(target);
    }
  }
  for (const std::string& kind : kinds) EXPECT_GT(tally[kind], 0) << kind;
}

TEST(GatherTest, MatchesTheReferenceOnTinyChains) {
  CheckChains(5000, 60, {"cells", "compress"});
}

TEST(GatherTest, MatchesTheReferenceAcrossBatches) {
  CheckChains(600, 20'000, {"cells", "compress", "pattern"});
}

TEST(GatherTest, MatchesTheReferenceWithThreadsAndStreamingStores) {
  CheckChains(40, 1'500'000, {"streamed cells", "streamed pattern"});
}

// A gather along the last axis of a slice of rows, and its naive result.
template <typename Entry>
RandomChain MakeRowPicks(DType dtype, int64_t rows, int64_t count,
                         std::mt19937_64& random) {
  constexpr int64_t kSkipped = 3;  // At the start of the source and the table.
  const MemoryPool pool(int64_t{1} << 30);
  const int64_t width = WidthOf(dtype);
  const auto length = static_cast<int64_t>(1 + random() % (4 * count));
  RandomChain chain{pool.Allocate((kSkipped + rows * length) * width).value(),
                    {{dtype, {rows, count}}, {{kSkipped, {length, 0}}}},
                    {}};
  for (std::byte& byte : chain.source.bytes())
    byte = static_cast<std::byte>(random());
  const Tensor table =
      Tensor::Allocate({DTypeOf<Entry>(), {kSkipped + rows * count}}, pool)
          .value();
  for (int64_t n = 0; n < rows * count; ++n) {
    const auto column = static_cast<Entry>(random() % length);
    table.values<Entry>()[kSkipped + n] = column;
    chain.expected.append_range(chain.source.bytes().subspan(
        (kSkipped + n / count * length + column) * width, width));
  }
  chain.plan.offset.lookups.push_back(
      {{table.buffer, sizeof(Entry) == 4}, {kSkipped, {count, 1}}});
  return chain;
}

TEST(GatherTest, PicksFromRowsOfEveryWidth) {
  constexpr std::array kTypes = {DType::kUint8, DType::kInt16, DType::kInt32,
                                 DType::kInt64};
  std::mt19937_64 random(1);
  for (int turn = 0; turn < 200; ++turn) {
    const bool streamed = turn == 3;
    const DType dtype = kTypes[turn % 4];
    const auto rows = static_cast<int64_t>(streamed ? 1400 : 2 + random() % 70);
    const auto count = static_cast<int64_t>(
        streamed ? 1000 : 2 + random() % (turn % 3 == 0 ? 9 : 700));
    const RandomChain chain =
        turn % 8 < 4 ? MakeRowPicks<int64_t>(dtype, rows, count, random)
                     : MakeRowPicks<int32_t>(dtype, rows, count, random);
    ASSERT_EQ(KindOf(chain.plan), streamed ? "streamed picks" : "picks");
    const FencedCopy source(chain.source, /*at_end=*/turn % 3 == 0);
    const int64_t size = chain.plan.size();
    const auto begin = static_cast<int64_t>(random() % size);
    ASSERT_TRUE(GathersRight(chain, source, {0, size}, 0)) << turn;
    ASSERT_TRUE(
        GathersRight(chain, source, {begin, (begin + size + 1) / 2}, turn % 64))
        << turn;
  }
}

}  // namespace
}  // namespace gatherd
