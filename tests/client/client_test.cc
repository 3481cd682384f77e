// The C++ client against a real server process.

#include "client/cpp/client.h"

#include <array>
#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int32_t> Iota(size_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<int32_t> ValuesOf(const absl::StatusOr<Tensor>& result) {
  const std::span values = result.value().values<int32_t>();
  return {values.begin(), values.end()};
}

class ClientTest : public testing::Test {
 protected:
  int64_t MemoryUsed() { return client_.Devices().value().front().memory_used; }

  const Client client_ = Client::StartPrivate(GATHERD_SERVER).value();
  const std::vector<int32_t> six_ = Iota(6);
  const Tensor matrix_ = Tensor::View(six_, {2, 3});
};

TEST_F(ClientTest, RunsEachOp) {
  const std::array<int64_t, 2> ids = {-1, 0};
  EXPECT_THAT(ValuesOf(client_.Index(matrix_, {1, Slice{.step = -1}})),
              ElementsAre(5, 4, 3));
  EXPECT_THAT(ValuesOf(client_.Index(matrix_, {Ellipsis(), Tensor::View(ids)})),
              ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(ValuesOf(client_.IndexSelect(matrix_, 0, Tensor::View(ids))),
              ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_THAT(ValuesOf(client_.Tril(matrix_)), ElementsAre(0, 0, 0, 3, 4, 0));
  EXPECT_THAT(ValuesOf(client_.Triu(matrix_, 1)),
              ElementsAre(0, 1, 2, 0, 0, 5));
  EXPECT_THAT(client_.IndexSelect(matrix_, 0, Tensor::View(ids),
                                  {.convention = Convention::kTorch}),
              StatusIs(absl::StatusCode::kOutOfRange, "index[0] is -1"));
}

TEST_F(ClientTest, StreamsBorrowedMemoryBothWays) {
  const std::vector<int32_t> values = Iota(3'000'001);
  EXPECT_EQ(ValuesOf(client_.Run(Tensor::View(values))), values);
}

TEST_F(ClientTest, RefusesAViewOfTheWrongSize) {
  EXPECT_THAT(client_.Tril(Tensor::View(six_, {2, 4})),
              StatusIs(absl::StatusCode::kInvalidArgument, "24 bytes"));
}

TEST_F(ClientTest, KeepsANamedTensorUntilItIsDropped) {
  ASSERT_THAT(client_.Put(matrix_, {.name = "m"}), IsOk());
  const Client other = Client::Connect(client_.address()).value();
  const RemoteTensor handle = other.Open("m").value();
  EXPECT_EQ(handle.type, matrix_.type);
  EXPECT_THAT(ValuesOf(other.Index(handle, {1})), ElementsAre(3, 4, 5));
  ASSERT_THAT(client_.Drop("m"), IsOk());
  EXPECT_THAT(other.Run(handle),
              StatusIs(absl::StatusCode::kNotFound, "\"m\""));
  EXPECT_THAT(client_.Tensors().value(), IsEmpty());
}

TEST_F(ClientTest, FreesAnUnnamedTensorWithItsLastHandle) {
  const int64_t before = MemoryUsed();
  {
    const Expr expr = Expr(client_.Put(matrix_).value()).Tril();
    EXPECT_GT(MemoryUsed(), before);
    EXPECT_THAT(client_.Run(expr), IsOk());
  }
  EXPECT_EQ(MemoryUsed(), before);
}

TEST_F(ClientTest, RunsAndExplainsAProgramWithAScope) {
  const OpOptions fused{.scope = "s"};
  const Expr lower = Expr(matrix_).Tril(0, fused);
  const std::vector<Expr> results = {lower.Index({1}, fused)};
  const std::vector<Store> stores = {
      {lower.Index({0}, fused), {.name = "top"}}};
  const Explanation explanation = client_.Explain(results, stores).value();
  ASSERT_EQ(explanation.groups.size(), 1);
  EXPECT_THAT(explanation.groups[0].steps, ElementsAre(0, 1, 2));
  EXPECT_THAT(client_.Tensors().value(), IsEmpty());

  const Outputs outputs = client_.Run(results, stores).value();
  EXPECT_THAT(ValuesOf(outputs.results.at(0)), ElementsAre(3, 4, 0));
  EXPECT_THAT(ValuesOf(client_.Run(outputs.stored.at(0))),
              ElementsAre(0, 0, 0));
}

TEST_F(ClientTest, RefusesAnEndlessChainWithoutOverflowingTheStack) {
  Expr expr = matrix_;
  for (int n = 0; n < 200'000; ++n) expr = expr.Tril();
  EXPECT_THAT(client_.Run(expr),
              StatusIs(absl::StatusCode::kResourceExhausted, "200000 steps"));
}

TEST_F(ClientTest, SurvivesTimeoutsOnManyThreads) {
  const std::vector<int32_t> values = Iota(1 << 19);
  std::atomic<int> timeouts = 0;
  {
    std::array<std::jthread, 4> threads;
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int n = 0; n < 100; ++n) {
          const auto hasty =
              Client::Connect(client_.address(),
                              {.timeout = std::chrono::microseconds(50 * n)});
          const absl::StatusOr<Tensor> result =
              hasty.ok() ? hasty->Run(Tensor::View(values)) : hasty.status();
          timeouts += result.ok() ? 0 : 1;
          EXPECT_TRUE(result.ok() ? ValuesOf(result) == values
                                  : absl::IsDeadlineExceeded(result.status()));
        }
      });
    }
  }
  EXPECT_GT(timeouts, 0);
  EXPECT_EQ(ValuesOf(client_.Run(matrix_)), six_);
}

TEST_F(ClientTest, ResultsOutliveAClosedClient) {
  const absl::StatusOr<Tensor> result = client_.Run(matrix_);
  client_.Close();
  EXPECT_THAT(client_.Run(matrix_),
              StatusIs(absl::StatusCode::kFailedPrecondition, "closed"));
  EXPECT_EQ(ValuesOf(result), six_);
}

TEST(PrivateServerTest, NamesAProgramThatIsMissing) {
  EXPECT_THAT(Client::StartPrivate("/no/such/gatherd"),
              StatusIs(absl::StatusCode::kUnavailable, "/no/such/gatherd"));
}

}  // namespace
}  // namespace gatherd
