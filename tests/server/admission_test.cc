#include "server/engine/admission.h"

#include <memory>

#include "gtest/gtest.h"

namespace gatherd {
namespace {

constexpr int64_t kMiB = 1 << 20;

class AdmissionTest : public testing::Test {
 protected:
  std::unique_ptr<Admission::Claim> NewClaim() {
    return std::make_unique<Admission::Claim>(admission_);
  }

  MemoryPool pool_{64 * kMiB};
  Admission admission_{pool_};
};

TEST_F(AdmissionTest, OnlyARequestThatIsAloneMayUseTheMargin) {
  auto first = NewClaim();
  const auto second = NewClaim();
  ASSERT_TRUE(first->TryAdmit(kMiB));
  EXPECT_FALSE(second->TryAdmit(60 * kMiB));
  first.reset();
  EXPECT_TRUE(second->TryAdmit(60 * kMiB));
  EXPECT_TRUE(NewClaim()->TryAdmit(1000));
}

TEST_F(AdmissionTest, ARequestThatCanNeverFitDoesNotWait) {
  const absl::StatusOr<Buffer> resident = pool_.Allocate(40 * kMiB);
  const auto running = NewClaim();
  ASSERT_TRUE(running->TryAdmit(10 * kMiB));
  EXPECT_FALSE(NewClaim()->TryAdmit(20 * kMiB));
  EXPECT_TRUE(NewClaim()->TryAdmit(30 * kMiB));
}

TEST_F(AdmissionTest, AShareThatIsAllocatedInPartsCountsOnce) {
  const auto loading = NewClaim();
  ASSERT_TRUE(loading->TryAdmit(32 * kMiB));
  const absl::StatusOr<Buffer> part = pool_.Allocate(16 * kMiB);
  EXPECT_FALSE(NewClaim()->TryAdmit(16 * kMiB));
  loading->MarkAllocated(16 * kMiB);
  EXPECT_TRUE(NewClaim()->TryAdmit(16 * kMiB));
  EXPECT_FALSE(NewClaim()->TryAdmit(32 * kMiB));
}

TEST_F(AdmissionTest, OneThatWillWaitNoLongerLeavesTheQueue) {
  auto running = NewClaim();
  const auto loading = NewClaim();
  ASSERT_TRUE(running->TryAdmit(30 * kMiB));
  ASSERT_FALSE(loading->TryAdmit(32 * kMiB));
  ASSERT_TRUE(loading->TryAdmit(32 * kMiB, /*may_wait=*/false));
  running.reset();
  const absl::StatusOr<Buffer> loaded = pool_.Allocate(32 * kMiB);
  loading->MarkAllocated();
  EXPECT_TRUE(NewClaim()->TryAdmit(16 * kMiB));
}

TEST_F(AdmissionTest, LaterRequestsCannotStarveTheOneThatWaits) {
  auto running = NewClaim();
  auto large = NewClaim();
  const auto later = NewClaim();
  ASSERT_TRUE(running->TryAdmit(kMiB));
  ASSERT_FALSE(large->TryAdmit(60 * kMiB));
  EXPECT_FALSE(later->TryAdmit(kMiB));
  running.reset();
  EXPECT_FALSE(later->TryAdmit(kMiB));
  EXPECT_TRUE(large->TryAdmit(60 * kMiB));
  large.reset();
  EXPECT_TRUE(later->TryAdmit(kMiB));
}

}  // namespace
}  // namespace gatherd
