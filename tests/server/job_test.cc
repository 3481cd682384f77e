#include "server/engine/job.h"

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr std::array<int8_t, 1024> kZeros{};

// Value 3 is a (1024, 1024) outer product of one byte.
Program Megabyte() {
  return {.inputs = {Tensor::View(std::span(kZeros).first(1), {1, 1}),
                     Tensor::View(kZeros, {1024, 1}), Tensor::View(kZeros)},
          .steps = {{.key = {ValueNumber{1}, ValueNumber{2}}}}};
}

Output Stored(uint32_t value, const std::string& name) {
  return {value, Output::Keep{name}};
}

// Takes results 1,000 bytes at a time, and calls `before_part` each time.
class FakeCaller final : public Caller, public Sink {
 public:
  int64_t BytesHeldWhileWaiting() const override { return 0; }

  Task<absl::Status> Receive(std::span<const Buffer> /*inputs*/) override {
    co_return absl::OkStatus();
  }

  Task<absl::StatusOr<Sink*>> OpenSink(std::span<const TensorType> /*types*/,
                                       int64_t /*bytes*/, bool /*accelerated*/,
                                       TimeSlice& /*slice*/) override {
    co_return static_cast<Sink*>(this);
  }

  Task<absl::StatusOr<Destination>> NextPart(int64_t bytes,
                                             int64_t /*width*/) override {
    ++parts;
    before_part();
    co_return Buffer::Borrow(
        std::span(memory_).first(std::min<size_t>(bytes, memory_.size())));
  }

  std::function<void()> before_part = [] {};
  int parts = 0;

 private:
  std::array<std::byte, 1000> memory_{};
};

class JobTest : public testing::Test {
 protected:
  absl::Status RunProgram() {
    return BlockOn(
               RunJob(engine_, program_, caller_, {stop_.get_token()}, usage_))
        .status();
  }

  // Room for one megabyte, but not two.
  Engine engine_{Limits(), MemoryPool(3 << 19)};
  Program program_ = Megabyte();
  FakeCaller caller_;
  std::stop_source stop_;
  Usage usage_;
};

TEST_F(JobTest, AChainIsComputedWithoutAnyIntermediate) {
  program_.steps.push_back({.op = Op::kTril, .data = 3});
  program_.steps.push_back({.op = Op::kTriu, .data = 4});
  program_.outputs = {{5}};
  ASSERT_THAT(RunProgram(), IsOk());
  EXPECT_EQ(usage_.bytes_returned, 1 << 20);
  EXPECT_LT(engine_.pool.bytes_allocated(), 1 << 15);
}

TEST_F(JobTest, AStopEndsAResultBetweenParts) {
  program_.outputs = {{3}};
  caller_.before_part = [&] {
    if (caller_.parts == 2) stop_.request_stop();
  };
  EXPECT_THAT(RunProgram(), StatusIs(absl::StatusCode::kCancelled));
  EXPECT_EQ(caller_.parts, 2);
}

TEST_F(JobTest, NothingIsStoredBeforeTheResultsHaveLeft) {
  program_.outputs = {Stored(3, "a"), Stored(0, "b"), {1}};
  caller_.before_part = [&] { EXPECT_THAT(engine_.store.List(), IsEmpty()); };
  ASSERT_THAT(RunProgram(), IsOk());
  EXPECT_EQ(caller_.parts, 2);
  EXPECT_THAT(engine_.store.List(), SizeIs(2));
}

TEST_F(JobTest, RunningOutOfMemoryStoresNothingAndFreesAll) {
  program_.steps.push_back({.op = Op::kTril, .data = 3});
  program_.outputs = {Stored(3, "a"), Stored(4, "b")};
  const absl::Status status = RunProgram();
  EXPECT_THAT(status, StatusIs(absl::StatusCode::kResourceExhausted,
                               "output 1: cannot allocate"));
  EXPECT_EQ(ReasonOf(status), Reason::kOutOfMemory);
  EXPECT_THAT(engine_.store.List(), IsEmpty());
  EXPECT_EQ(engine_.pool.bytes_in_use(), 0);
}

TEST_F(JobTest, ALeaseThatEndsBeforeTheCommitStoresNothing) {
  program_.lease = engine_.store.OpenLease();
  program_.outputs = {Stored(0, "a"), Stored(0, ""), {0}};
  caller_.before_part = [&] {
    engine_.store.EndLease(program_.lease, "a test");
  };
  EXPECT_EQ(ReasonOf(RunProgram()), Reason::kLeaseEnded);
  EXPECT_THAT(engine_.store.List(), IsEmpty());
}

}  // namespace
}  // namespace gatherd
