#include "server/engine/admission.h"

#include <chrono>
#include <future>
#include <memory>
#include <stop_token>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(AdmissionPolicyTest, DecidesEachCase) {
  struct Case {
    const char* what;
    MemoryState state;
    int64_t bytes;
    Verdict verdict;
  };
  const std::vector<Case> cases = {
      {"plenty of room", {.free = 700, .regular = 100}, 600, Verdict::kRegular},
      {"into the margin", {.free = 700, .regular = 100}, 601, Verdict::kWait},
      {"alone, into the margin", {.free = 800}, 800, Verdict::kRegular},
      {"never fits", {.free = 700, .regular = 100}, 801, Verdict::kNoRoom},
      {"little room, but enough",
       {.free = 70, .regular = 10},
       10,
       Verdict::kRegular},
      {"past a slow upload",
       {.free = 40, .regular = 760},
       20,
       Verdict::kExpress},
      {"not with all it leaves",
       {.free = 40, .regular = 760},
       21,
       Verdict::kWait},
      {"past one that waits",
       {.free = 400, .regular = 400, .ahead = 400},
       50,
       Verdict::kExpress},
      {"the lane is full",
       {.free = 360, .regular = 400, .express = 40, .ahead = 400},
       11,
       Verdict::kWait},
      {"the waiter's turn has come",
       {.free = 790, .express = 10, .ahead = 795},
       1,
       Verdict::kWait},
      {"and it waits for the lane",
       {.free = 790, .express = 10},
       795,
       Verdict::kWait},
  };
  for (const auto& [what, state, bytes, verdict] : cases)
    EXPECT_EQ(Decide(state, bytes), verdict) << what;
}

class AdmissionTest : public testing::Test {
 protected:
  std::unique_ptr<Admission::Claim> NewClaim() {
    return std::make_unique<Admission::Claim>(admission_);
  }

  // It has joined the queue by the time that this returns.
  std::future<absl::Status> Wait(
      Admission::Claim& claim, int64_t bytes, int64_t held = 0,
      std::chrono::milliseconds patience = std::chrono::minutes(5)) {
    std::promise<absl::Status> promise;
    std::future<absl::Status> result = promise.get_future();
    [](Task<absl::Status> task, std::promise<absl::Status> out) -> Detached {
      out.set_value(co_await task);
    }(claim.Wait(bytes, held, patience, token_), std::move(promise));
    return result;
  }

  static bool IsWaiting(const std::future<absl::Status>& result) {
    return result.wait_for(std::chrono::milliseconds(20)) ==
           std::future_status::timeout;
  }

  std::stop_source stop_;
  const std::stop_token token_ = stop_.get_token();
  int64_t cached_ = 0;
  MemoryPool pool_{64 * kMiB};
  ThreadPool threads_{1};
  Admission admission_{pool_, [this] { return cached_; }, threads_};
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
  EXPECT_THAT(Wait(*NewClaim(), 30 * kMiB).get(), IsOk());
}

TEST_F(AdmissionTest, WhatCachesWouldGiveBackCountsAsFree) {
  const absl::StatusOr<Buffer> cache = pool_.Allocate(40 * kMiB);
  cached_ = 40 * kMiB;
  const auto running = NewClaim();
  ASSERT_TRUE(running->TryAdmit(10 * kMiB));
  EXPECT_THAT(Wait(*NewClaim(), 20 * kMiB).get(), IsOk());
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

TEST_F(AdmissionTest, AWaiterLeavesAtItsDeadlineOrWhenItIsStopped) {
  const auto running = NewClaim();
  const auto waiting = NewClaim();
  ASSERT_TRUE(running->TryAdmit(30 * kMiB));
  EXPECT_THAT(Wait(*waiting, 32 * kMiB, 0, std::chrono::milliseconds(1)).get(),
              StatusIs(absl::StatusCode::kResourceExhausted, "--memory-limit"));
  std::future<absl::Status> stopped = Wait(*waiting, 32 * kMiB);
  EXPECT_FALSE(NewClaim()->TryAdmit(16 * kMiB));
  stop_.request_stop();
  EXPECT_THAT(stopped.get(), StatusIs(absl::StatusCode::kCancelled));
  EXPECT_TRUE(NewClaim()->TryAdmit(16 * kMiB));
}

TEST_F(AdmissionTest, WaitersMayHoldOnlySoMuch) {
  auto running = NewClaim();
  const auto first = NewClaim();
  ASSERT_TRUE(running->TryAdmit(40 * kMiB));
  std::future<absl::Status> waiting = Wait(*first, 20 * kMiB, 3 * kMiB);
  EXPECT_THAT(Wait(*NewClaim(), 20 * kMiB, 3 * kMiB).get(),
              StatusIs(absl::StatusCode::kResourceExhausted, "1/16"));
  running.reset();
  EXPECT_THAT(waiting.get(), IsOk());
}

TEST_F(AdmissionTest, FreeingAResidentTensorWakesAWaiter) {
  absl::StatusOr<Buffer> resident = pool_.Allocate(32 * kMiB);
  const auto running = NewClaim();
  const auto waiting = NewClaim();
  ASSERT_TRUE(running->TryAdmit(20 * kMiB));
  std::future<absl::Status> result = Wait(*waiting, 20 * kMiB);
  ASSERT_TRUE(IsWaiting(result));
  resident = Buffer();
  admission_.Reconsider();
  EXPECT_THAT(result.get(), IsOk());
}

TEST_F(AdmissionTest, WaitersOutlastATensorThatFillsTheRoomForAMoment) {
  for (const bool freed : {true, false}) {
    auto storing = NewClaim();
    const auto waiting = NewClaim();
    const auto newcomer = NewClaim();
    ASSERT_TRUE(storing->TryAdmit(40 * kMiB));
    std::future<absl::Status> first = Wait(*waiting, 25 * kMiB);
    absl::StatusOr<Buffer> stored = pool_.Allocate(40 * kMiB);
    storing.reset();
    std::future<absl::Status> second = Wait(*newcomer, 25 * kMiB);
    EXPECT_TRUE(IsWaiting(first) && IsWaiting(second));
    if (freed) stored = Buffer();
    admission_.Reconsider();
    // If it stays, they are let in to fail, long before their deadline.
    EXPECT_THAT(first.get(), IsOk());
    EXPECT_THAT(second.get(), IsOk());
  }
}

TEST_F(AdmissionTest, LaterRequestsCannotStarveTheOneThatWaits) {
  auto running = NewClaim();
  auto large = NewClaim();
  const auto later = NewClaim();
  ASSERT_TRUE(running->TryAdmit(kMiB));
  std::future<absl::Status> first = Wait(*large, 60 * kMiB);
  std::future<absl::Status> second = Wait(*later, 8 * kMiB);
  EXPECT_TRUE(IsWaiting(first) && IsWaiting(second));
  running.reset();
  EXPECT_THAT(first.get(), IsOk());
  EXPECT_TRUE(IsWaiting(second));
  large.reset();
  EXPECT_THAT(second.get(), IsOk());
}

}  // namespace
}  // namespace gatherd
