#include "tests/support/backend_harness.h"

#include <algorithm>
#include <random>
#include <span>

#include "base/status.h"
#include "gtest/gtest.h"
#include "tests/support/random_chain.h"

namespace gatherd {

BackendHarness::BackendHarness(Backend& backend)
    : backend_(backend),
      result_area_(MemoryPool(kResultBytes)
                       .Allocate(kResultBytes, Sharing::kShared)
                       .value()),
      stream_(backend.OpenStream(result_area_.bytes()).value()) {}

absl::StatusOr<std::vector<std::byte>> BackendHarness::Run(const Plan& plan,
                                                           const Buffer& source,
                                                           Range range) {
  GATHERD_ASSIGN_OR_RETURN(const auto memory, Upload(source));
  return RunOn(plan, *memory, range, nullptr);
}

absl::StatusOr<std::vector<std::byte>> BackendHarness::RunAndKeep(
    const Plan& plan, const Buffer& source) {
  GATHERD_ASSIGN_OR_RETURN(const auto memory, Upload(source));
  GATHERD_ASSIGN_OR_RETURN(const auto kept,
                           stream_->Allocate(plan.type.byte_size()));
  GATHERD_RETURN_IF_ERROR(
      RunOn(plan, *memory, {0, plan.size()}, kept.get()).status());
  return RunOn(Plan::Identity(plan.type), *kept, {0, plan.size()}, nullptr);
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

absl::StatusOr<std::unique_ptr<DeviceMemory>> BackendHarness::Upload(
    const Buffer& buffer) {
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<DeviceMemory> memory,
                           stream_->Allocate(buffer.size()));
  GATHERD_RETURN_IF_ERROR(stream_->Upload(buffer.bytes(), *memory));
  return memory;
}

absl::StatusOr<std::vector<std::byte>> BackendHarness::RunOn(
    const Plan& plan, const DeviceMemory& source, Range range,
    DeviceMemory* keep) {
  std::vector<std::unique_ptr<DeviceMemory>> owned;
  std::vector<const DeviceMemory*> tables;
  for (const Buffer& table : TablesOf(plan)) {
    GATHERD_ASSIGN_OR_RETURN(owned.emplace_back(), Upload(table));
    tables.push_back(owned.back().get());
  }
  const int64_t width = WidthOf(plan.type.dtype);
  std::vector<std::byte> result;
  while (range.size() > 0) {
    const int64_t count = std::min(range.size(), kResultBytes / width);
    GATHERD_RETURN_IF_ERROR(stream_->Run(
        {plan, source, tables}, {range.begin, range.begin + count}, keep));
    result.insert(result.end(), result_area_.data(),
                  result_area_.data() + count * width);
    range.begin += count;
  }
  return result;
}

}  // namespace gatherd
