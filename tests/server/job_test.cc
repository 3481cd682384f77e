#include "server/engine/job.h"

#include <memory>
#include <string>

#include "base/status.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

using ::testing::IsEmpty;
using ::testing::SizeIs;

v1::RunRequest Parse(const std::string& text) {
  v1::RunRequest request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
  return request;
}

// Value 3 is a (1024, 1024) uint8 outer product of one element.
std::string Megabyte() {
  const std::string zeros = [] {
    std::string escaped;
    for (int n = 0; n < 1024; ++n) escaped += "\\0";
    return escaped;
  }();
  return R"(inputs { tensor { dtype: DATA_TYPE_UINT8 shape: [1, 1] data: "x" } }
            inputs { tensor { dtype: DATA_TYPE_INT8 shape: [1024, 1] data: ")" +
         zeros + R"(" } }
            inputs { tensor { dtype: DATA_TYPE_INT8 shape: 1024 data: ")" +
         zeros + R"(" } }
            steps { index { key { array: 1 } key { array: 2 } } })";
}

class JobTest : public testing::Test {
 protected:
  absl::Status Prepare(const std::string& text) {
    request_ = Parse(text);
    GATHERD_RETURN_IF_ERROR(job_->Check());
    GATHERD_RETURN_IF_ERROR(job_->Open());
    return job_->Prepare();
  }

  // Room for one megabyte, but not two.
  Engine engine_{.limits = {.memory = 3 << 19}};
  Cancellation cancellation_;
  v1::RunRequest request_;
  std::unique_ptr<Job> job_ =
      std::make_unique<Job>(engine_, request_, cancellation_);
};

TEST_F(JobTest, AChainIsPlannedWithoutAnyIntermediate) {
  ASSERT_THAT(Prepare(Megabyte() + "steps { data: 3 tril {} } steps { data: 4 "
                                   "triu {} } outputs { value: 5 }"),
              IsOk());
  EXPECT_EQ(job_->unread_bytes(), 1 << 20);
  EXPECT_LT(engine_.pool.bytes_in_use(), 1 << 15);
}

TEST_F(JobTest, CancellationStopsAResultBetweenRanges) {
  ASSERT_THAT(Prepare(Megabyte() + "outputs { value: 3 }"), IsOk());
  EXPECT_EQ(job_->Read(1000).value().size(), 1000);
  cancellation_.Cancel();
  EXPECT_THAT(job_->Read(1000), StatusIs(absl::StatusCode::kCancelled));
}

TEST_F(JobTest, NothingIsStoredBeforeTheCommit) {
  ASSERT_THAT(Prepare(Megabyte() + R"(outputs { value: 3 store { name: "a" } }
                                           outputs { value: 0 store { name: "b" } })"),
              IsOk());
  EXPECT_THAT(engine_.store.List(), IsEmpty());
  ASSERT_THAT(job_->Commit(), IsOk());
  EXPECT_THAT(engine_.store.List(), SizeIs(2));
}

TEST_F(JobTest, RunningOutOfMemoryStoresNothingAndFreesAll) {
  EXPECT_THAT(Prepare(Megabyte() + R"(steps { data: 3 tril {} }
                                             outputs { value: 3 store { name: "a" } }
                                             outputs { value: 4 store { name: "b" } })"),
              StatusIs(absl::StatusCode::kResourceExhausted,
                       "output 1: cannot allocate"));
  job_.reset();
  EXPECT_THAT(engine_.store.List(), IsEmpty());
  EXPECT_EQ(engine_.pool.bytes_in_use(), 0);
}

TEST_F(JobTest, ALeaseThatEndsBeforeTheCommitStoresNothing) {
  const std::string lease = engine_.store.OpenLease();
  ASSERT_THAT(
      Prepare(
          Megabyte() +
          R"(outputs { store { name: "a" } } outputs { store {} } lease: ")" +
          lease + '"'),
      IsOk());
  engine_.store.CloseLease(lease);
  EXPECT_THAT(job_->Commit(),
              StatusIs(absl::StatusCode::kFailedPrecondition, "lease"));
  EXPECT_THAT(engine_.store.List(), IsEmpty());
}

}  // namespace
}  // namespace gatherd
