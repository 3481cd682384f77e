// The C++ client against a real server process.

#include "client/cpp/client.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <future>
#include <latch>
#include <numeric>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int32_t> Iota(size_t count) {
  std::vector<int32_t> values(count);
  std::ranges::iota(values, 0);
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

TEST_F(ClientTest, WritesAloneAndInATransaction) {
  const RemoteTensor table = client_.Put(matrix_).value();
  const std::array<int64_t, 2> ids = {1, 1};
  const Expr first_row = Expr(table).Index({0});
  ASSERT_THAT(client_.Assign(table, {1}, first_row), IsOk());
  ASSERT_THAT(
      client_.IndexAdd(table, 0, Tensor::View(ids), matrix_, /*alpha=*/10),
      IsOk());
  const Outputs outputs =
      client_
          .Transact(
              {.exprs = {table},
               .writes = {Write::Assign(table, {0}, first_row.Index({2}))}})
          .value();
  EXPECT_THAT(ValuesOf(outputs.results.front()),
              ElementsAre(0, 1, 2, 30, 51, 72));
  EXPECT_THAT(ValuesOf(client_.Run(table)), ElementsAre(2, 2, 2, 30, 51, 72));
  EXPECT_THAT(
      client_.Transact({.writes = {{table, matrix_}}}).status(),
      StatusIs(absl::StatusCode::kInvalidArgument, "an op on a handle"));
}

TEST_F(ClientTest, RunsEachOp) {
  const std::array<int64_t, 2> ids = {-1, 0};
  EXPECT_THAT(ValuesOf(client_.Index(matrix_, {1, Slice{.step = -1}})),
              ElementsAre(5, 4, 3));
  EXPECT_THAT(ValuesOf(client_.Index(matrix_, {Ellipsis(), Tensor::View(ids)})),
              ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(ValuesOf(client_.IndexSelect(matrix_, 0, Tensor::View(ids))),
              ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_THAT(ValuesOf(client_.Gather(matrix_, 1, Tensor::View(ids, {2, 1}))),
              ElementsAre(2, 3));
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

TEST_F(ClientTest, ANameMayBeAnyUtf8AndNothingElse) {
  for (const char* name : {"\x7F", "\u0080", "\u0800", "\uD7FF", "\uFFFF",
                           "\U00010000", "\U0010FFFF"})
    EXPECT_THAT(client_.Put(matrix_, {.name = name}), IsOk());
  // Stray, cut short, too long for the character, a surrogate, past Unicode.
  for (const char* name : {"\x80", "\xE2\x82", "\xC3(", "\xC1\xBF",
                           "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xED\xA0\x80",
                           "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80"}) {
    EXPECT_THAT(client_.Put(matrix_, {.name = name}),
                StatusIs(absl::StatusCode::kInvalidArgument, "must be UTF-8"));
  }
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

TEST_F(ClientTest, ConvertsAStridedTensorAsItSendsIt) {
  const auto* last = std::as_bytes(std::span(six_).last(1)).data();
  const StridedTensor reversed_transpose{
      {DType::kInt32, {3, 2}}, last, {-4, -12}};
  const std::vector<Expr> exprs = {
      reversed_transpose, matrix_,
      StridedTensor{{DType::kInt32, {0}}, last, {4}},
      StridedTensor{{DType::kInt32, {}}, last, {}, /*big_endian=*/true}};
  const std::vector<Tensor> results = client_.Run(exprs).value();
  EXPECT_THAT(ValuesOf(results[0]), ElementsAre(5, 2, 4, 1, 3, 0));
  EXPECT_EQ(ValuesOf(results[1]), six_);
  EXPECT_THAT(ValuesOf(results[2]), IsEmpty());
  EXPECT_THAT(ValuesOf(results[3]), ElementsAre(5 << 24));
  EXPECT_THAT(client_.Run(StridedTensor{matrix_.type, last, {4}}),
              StatusIs(absl::StatusCode::kInvalidArgument, "strides"));
}

TEST_F(ClientTest, RunsManyAsynchronousCalls) {
  std::vector<std::future<absl::StatusOr<Outputs>>> futures(300);
  for (int n = 0; auto& future : futures)
    future = client_.RunAsync({Expr(matrix_).Index({1, n++ % 3})});
  for (int n = 0; auto& future : futures) {
    EXPECT_THAT(ValuesOf(future.get().value().results.at(0)),
                ElementsAre(3 + n++ % 3));
  }
}

TEST_F(ClientTest, CallsEndAtOnceWhetherUnderWayOrWaiting) {
  pid_t server = 0;
  std::ifstream(absl::StrCat("/proc/self/task/", gettid(), "/children")) >>
      server;
  ASSERT_GT(server, 0);
  kill(server, SIGSTOP);
  waitpid(server, nullptr, WUNTRACED);
  const std::stop_source stop;
  const Client stoppable = client_.With({.stop = stop.get_token()});
  std::vector<std::future<absl::StatusOr<Outputs>>> cancelled;
  std::vector<std::future<absl::StatusOr<Outputs>>> kept;
  for (int n = 0; n < 300; ++n) {
    cancelled.push_back(stoppable.RunAsync({matrix_}));
    kept.push_back(client_.RunAsync({Expr(matrix_).Index({1, n % 3})}));
  }
  cancelled.push_back(stoppable.RunAsync({}, {{matrix_, {.name = "m"}}}));
  const Client hasty = client_.With({.timeout = std::chrono::milliseconds(20)});
  EXPECT_THAT(hasty.RunAsync({matrix_}).get(),
              StatusIs(absl::StatusCode::kDeadlineExceeded, "timeout"));
  stop.request_stop();
  for (auto& future : cancelled)
    EXPECT_THAT(future.get(),
                StatusIs(absl::StatusCode::kCancelled, "cancelled"));
  kill(server, SIGCONT);
  for (int n = 0; auto& future : kept)
    EXPECT_THAT(ValuesOf(future.get().value().results.at(0)),
                ElementsAre(3 + n++ % 3));
  EXPECT_THAT(client_.Tensors().value(), IsEmpty());
}

TEST_F(ClientTest, ACallbackRunsOffTheCallersThreadAndMayBlockOnACall) {
  for (const Tensor& input : {matrix_, Tensor::View(six_, {2, 4})}) {
    const auto thread = std::make_shared<std::promise<std::thread::id>>();
    client_.RunAsync({input}, {},
                     [&, thread](const absl::StatusOr<Outputs>& outputs) {
                       EXPECT_EQ(outputs.ok(), input.type == matrix_.type);
                       EXPECT_EQ(ValuesOf(client_.Run(matrix_)), six_);
                       thread->set_value(std::this_thread::get_id());
                     });
    EXPECT_NE(thread->get_future().get(), std::this_thread::get_id());
  }
}

TEST_F(ClientTest, CallbacksThatBlockDoNotWaitBehindTheCallsThatTheyHoldUp) {
  constexpr int kCalls = 1000;
  const auto ended = std::make_shared<std::latch>(kCalls + 1);
  // From a callback, so that all are queued before the first is answered.
  client_.RunAsync({matrix_}, {}, [this, ended](const auto& /*outputs*/) {
    for (int n = 0; n < kCalls; ++n) {
      client_.RunAsync({matrix_}, {}, [this, ended](const auto& /*outputs*/) {
        EXPECT_EQ(ValuesOf(client_.Run(matrix_)), six_);
        ended->count_down();
      });
    }
  });
  ended->arrive_and_wait();
}

TEST_F(ClientTest, BlockingAndAsynchronousCallsShareAConnection) {
  std::array<std::jthread, 6> threads;
  for (int number = 0; std::jthread& thread : threads) {
    thread = std::jthread([this, number = number++] {
      const Expr expr = Expr(matrix_).Index({number / 3, number % 3});
      for (int n = 0; n < 300; ++n) {
        EXPECT_THAT(
            ValuesOf(
                (n + number) % 2 == 0
                    ? client_.Run(expr)
                    : client_.RunAsync({expr}).get().value().results.at(0)),
            ElementsAre(number));
      }
    });
  }
}

TEST_F(ClientTest, AStopEndsATransferAndItsProgress) {
  const std::stop_source stop;
  std::vector<std::pair<int64_t, int64_t>> reports;
  const auto progress = [&](int64_t done, int64_t total) {
    reports.emplace_back(done, total);
    stop.request_stop();
  };
  const Client client =
      Client::Connect(client_.address(), {.progress = progress}).value();
  // Gathered byte by byte, this takes far longer than the first report.
  constexpr int64_t kSize = 512 << 20;
  const StridedTensor slow{
      {DType::kUint8, {kSize, 1}}, matrix_.buffer.data(), {0, 0}};
  EXPECT_THAT(client.With({.stop = stop.get_token()}).Index(slow, {0}),
              StatusIs(absl::StatusCode::kCancelled, "cancelled"));
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(reports[0].second, kSize);
  EXPECT_EQ(reports[1].first, reports[1].second);
}

TEST_F(ClientTest, AsksWhetherAServerIsServing) {
  EXPECT_TRUE(Client::IsServing(client_.address()).value());
  EXPECT_TRUE(absl::IsNotFound(
      Client::IsServing(client_.address(), {}, "npu:99").status()));
  client_.Close();
  EXPECT_THAT(Client::IsServing(client_.address()),
              StatusIs(absl::StatusCode::kUnavailable, "no answer"));
}

TEST_F(ClientTest, AForkedChildGoesOnWithAndWithoutARelay) {
  const RemoteTensor handle = client_.Put(matrix_).value();
  if (fork() == 0) {
    const auto relayed = [&](const char* program) {
      return Client::Connect(client_.address(), {.shared_memory = false,
                                                 .relay_program = program});
    };
    EXPECT_EQ(ValuesOf(client_.Run(handle)), six_);
    EXPECT_EQ(ValuesOf(relayed(GATHERD_CONTROL).value().Run(handle)), six_);
    EXPECT_THAT(relayed("/no/such/gatherctl"),
                StatusIs(absl::StatusCode::kUnavailable, "needs a relay"));
    client_.Close();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(ValuesOf(client_.Run(handle)), six_);
}

TEST(PrivateServerTest, NamesAProgramThatIsMissing) {
  EXPECT_THAT(Client::StartPrivate("/no/such/gatherd"),
              StatusIs(absl::StatusCode::kUnavailable, "/no/such/gatherd"));
}

}  // namespace
}  // namespace gatherd
