#include "tests/support/backend_harness.h"

#include <algorithm>
#include <random>
#include <span>

#include "base/status.h"
#include "gtest/gtest.h"
#include "tests/support/random_bags.h"

namespace gatherd {

BackendHarness::BackendHarness(Backend& backend)
    : backend_(backend),
      area_(MemoryPool(2 * kResultBytes)
                .Allocate(2 * kResultBytes, Sharing::kShared)
                .value()),
      pinned_(backend.Pin(area_.bytes()).value()),
      stream_(backend.OpenStream(area_.bytes()).value()) {}

absl::StatusOr<std::vector<std::byte>> BackendHarness::Run(const Plan& plan,
                                                           const Buffer& source,
                                                           Range range) {
  Brought brought;
  ++calls_;
  GATHERD_ASSIGN_OR_RETURN(const Operand operand, Bring(source, brought));
  return RunOn(plan, operand, range, brought, /*keep=*/false);
}

absl::StatusOr<std::vector<std::byte>> BackendHarness::RunAndKeep(
    const Plan& plan, const Buffer& source) {
  Brought brought;
  const Range all{0, plan.size()};
  GATHERD_ASSIGN_OR_RETURN(const Operand operand, Bring(source, brought));
  GATHERD_RETURN_IF_ERROR(
      RunOn(plan, operand, all, brought, /*keep=*/true).status());
  return RunOn(Plan::Identity(plan.type), {brought.owned.back().get()}, all,
               brought, /*keep=*/false);
}

void BackendHarness::CheckRandomChains(int count, int64_t elements) {
  std::mt19937_64 random(elements);
  const auto below = [&](int64_t bound) {
    return static_cast<int64_t>(random() % bound);
  };
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    const auto [source, plan, expected] = MakeRandomChain(seed, elements);
    if (expected.empty()) continue;
    SCOPED_TRACE(testing::Message()
                 << "seed " << seed << ", shape " << FormatShape(plan.shape()));
    const auto whole = seed % 4 == 0 ? RunAndKeep(plan, source)
                                     : Run(plan, source, {0, plan.size()});
    EXPECT_TRUE(whole.value() == expected);

    const int64_t begin = below(plan.size());
    const Range range{begin, begin + 1 + below(plan.size() - begin)};
    const int64_t width = WidthOf(plan.type.dtype);
    const std::span part =
        std::span(expected).subspan(begin * width, range.size() * width);
    EXPECT_TRUE(std::ranges::equal(Run(plan, source, range).value(), part))
        << range.begin << " to " << range.end;
    EXPECT_EQ(backend_.memory_used(), 0);
  }
}

void BackendHarness::CheckBags(const RandomChain& bags, uint64_t seed) {
  const auto& [source, plan, expected] = bags;
  SCOPED_TRACE(testing::Message()
               << "seed " << seed << ", shape " << FormatShape(plan.shape()));
  std::mt19937_64 random(seed);
  calls_ += static_cast<int>(random() % 2);  // Varies where the operands lie.
  const auto whole = seed % 3 == 0 ? RunAndKeep(plan, source)
                                   : Run(plan, source, {0, plan.size()});
  EXPECT_TRUE(SameNumbers(plan.type.dtype, whole.value(), expected));
  const int64_t begin = random() % plan.size();
  const int64_t size = 1 + random() % (plan.size() - begin);
  CheckBagsIn(bags, {begin, begin + size});
}

void BackendHarness::CheckBagsIn(const RandomChain& bags, Range range) {
  const auto& [source, plan, expected] = bags;
  const int64_t width = WidthOf(plan.type.dtype);
  EXPECT_TRUE(SameNumbers(
      plan.type.dtype, Run(plan, source, range).value(),
      std::span(expected).subspan(range.begin * width, range.size() * width)))
      << range.begin << " to " << range.end;
  EXPECT_EQ(backend_.memory_used(), 0);
}

absl::StatusOr<Operand> BackendHarness::Bring(const Buffer& buffer,
                                              Brought& brought) {
  if (calls_ % 2 == 0 && brought.area_end + buffer.size() <= area_.size()) {
    const Buffer place = area_.Part(brought.area_end, buffer.size());
    std::ranges::copy(buffer.bytes(), place.data());
    brought.area_end += (buffer.size() + 63) / 64 * 64;
    return Operand{.in_area = place.bytes()};
  }
  GATHERD_ASSIGN_OR_RETURN(brought.owned.emplace_back(),
                           stream_->Allocate(buffer.size()));
  GATHERD_RETURN_IF_ERROR(
      stream_->Upload(buffer.bytes(), *brought.owned.back()));
  return Operand{brought.owned.back().get()};
}

// What it keeps becomes the last of `brought`.
absl::StatusOr<std::vector<std::byte>> BackendHarness::RunOn(const Plan& plan,
                                                             Operand source,
                                                             Range range,
                                                             Brought& brought,
                                                             bool keep) {
  std::vector<Operand> tables;
  for (const Buffer& table : TablesOf(plan)) {
    GATHERD_ASSIGN_OR_RETURN(tables.emplace_back(), Bring(table, brought));
  }
  DeviceOutput output;
  if (keep) {
    GATHERD_ASSIGN_OR_RETURN(brought.owned.emplace_back(),
                             stream_->Allocate(plan.type.byte_size()));
    output.memory = brought.owned.back().get();
  }
  const int64_t width = WidthOf(plan.type.dtype);
  std::vector<std::byte> result;
  while (range.size() > 0) {
    const int64_t count = std::min(range.size(), kResultBytes / width);
    output.host = area_.bytes().first(count * width);
    output.offset = keep ? range.begin * width : 0;
    GATHERD_RETURN_IF_ERROR(stream_->Run(
        {plan, source, tables}, {range.begin, range.begin + count}, output));
    result.append_range(output.host);
    range.begin += count;
  }
  return result;
}

}  // namespace gatherd
