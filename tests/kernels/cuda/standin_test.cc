// What only the stand-in can show: faults, and the rules that it enforces.

#include <cuda_runtime.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/gather.h"
#include "kernels/cuda/enqueue.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/pool.h"
#include "kernels/cuda/vendor.h"
#include "tests/standins/cuda/device.h"
#include "tests/support/backend_harness.h"
#include "tests/support/random_bags.h"
#include "tests/support/status_matchers.h"

namespace gatherd::cuda {
namespace {

using absl::StatusCode;
using standin::Fault;
using standin::Gpu;

class CudaFaultTest : public testing::Test {
 protected:
  static constexpr int64_t kRowBytes = 1000;
  static constexpr int64_t kRows = 9000;

  // Nine pieces up and two down, with a mask scan; and a spilled program.
  CudaFaultTest() {
    for (int n = 0; std::byte& byte : source_.bytes())
      byte = static_cast<std::byte>(n++ % 251);
    const Mask mask = Mask::Count(source_.Part(0, kRows), host_).value();
    Plan masked =
        Plan::Identity({DType::kUint8, {mask.true_count(), kRowBytes}});
    masked.mask = mask;
    Plan deep{{DType::kUint8, Shape(9, 2)}, {{0, Dims(9, 3)}}};
    deep.guards.assign(kMaxGuards, {{-4, Dims(9, 1)}});
    for (const Plan& plan : {masked, deep}) {
      cases_.push_back({plan, std::vector<std::byte>(plan.size())});
      cpu::Gather(plan, source_.bytes(), {0, plan.size()},
                  cases_.back().expected.data());
    }
  }

  ~CudaFaultTest() override { Heal(); }

  void Heal() {
    gpu_.faults().Arm(Fault::kNone, 0);
    gpu_.set_lost(false);
    cudaGetLastError();
  }

  // Fails the test if a wrong result is reported as a good one.
  absl::Status Serve(DeviceStream& stream) {
    for (const auto& [plan, expected] : cases_) {
      std::vector<Buffer> buffers = TablesOf(plan);
      buffers.push_back(source_);
      std::vector<std::unique_ptr<DeviceMemory>> owned;
      std::vector<Operand> tables;
      for (const Buffer& buffer : buffers) {
        GATHERD_ASSIGN_OR_RETURN(owned.emplace_back(),
                                 stream.Allocate(buffer.size()));
        GATHERD_RETURN_IF_ERROR(stream.Upload(buffer.bytes(), *owned.back()));
        tables.push_back({owned.back().get()});
      }
      tables.pop_back();
      GATHERD_RETURN_IF_ERROR(
          stream.Run({plan, {owned.back().get()}, tables}, {0, plan.size()},
                     {area_.bytes().first(expected.size())}));
      EXPECT_EQ(std::memcmp(area_.data(), expected.data(), expected.size()), 0);
    }
    return absl::OkStatus();
  }

  // All that a worker does, from start to end.
  absl::Status Live() {
    GATHERD_ASSIGN_OR_RETURN(const auto backend, GetVendor().open(0, 0));
    GATHERD_ASSIGN_OR_RETURN(const auto pinned, backend->Pin(area_.bytes()));
    GATHERD_ASSIGN_OR_RETURN(const auto stream,
                             backend->OpenStream(area_.bytes()));
    absl::Status status = Serve(*stream);
    EXPECT_EQ(backend->memory_used(), 0);
    if (gpu_.lost()) {
      EXPECT_TRUE(IsPoisoned(Serve(*stream)));
    } else if (!status.ok()) {
      EXPECT_EQ(cudaGetLastError(), cudaSuccess);
      EXPECT_THAT(Serve(*stream), IsOk());
    }
    return status;
  }

  // The outcome of a life with `fault` at each of its runtime calls in turn.
  std::vector<StatusCode> FailEveryCall(Fault fault) {
    const int64_t before = gpu_.faults().calls();
    EXPECT_THAT(Live(), IsOk());
    const int64_t calls = gpu_.faults().calls() - before;
    std::vector<StatusCode> codes;
    for (int64_t call = 0; call < calls; ++call) {
      SCOPED_TRACE(call);
      gpu_.faults().Arm(fault, call);
      codes.push_back(Live().code());
      EXPECT_EQ(gpu_.held_count(), 0);
      EXPECT_EQ(cudaGetLastError() != cudaSuccess, fault == Fault::kSticky);
      Heal();
    }
    return codes;
  }

  struct Case {
    Plan plan;
    std::vector<std::byte> expected;
  };

  Gpu& gpu_ = Gpu::At(0);
  const MemoryPool host_{1 << 30};
  const Buffer source_ = host_.Allocate(kRows * kRowBytes).value();
  const Buffer area_ = host_.Allocate(source_.size(), Sharing::kShared).value();
  std::vector<Case> cases_;
};

TEST_F(CudaFaultTest, ARecoverableErrorCostsOneCall) {
  const std::vector<StatusCode> codes = FailEveryCall(Fault::kRecoverable);
  EXPECT_THAT(codes, testing::Each(
                         testing::AnyOf(StatusCode::kOk, StatusCode::kInternal,
                                        StatusCode::kResourceExhausted)));
  EXPECT_THAT(codes, testing::Contains(StatusCode::kInternal));
  EXPECT_THAT(codes, testing::Contains(StatusCode::kResourceExhausted));
}

TEST_F(CudaFaultTest, AFailedEmbeddingBagLeavesNothingBehind) {
  const auto backend = GetVendor().open(0, 0).value();
  BackendHarness harness(*backend);
  for (const RowLayout layout : {RowLayout::kPlain, RowLayout::kGuarded}) {
    const RandomChain bags = MakeBags(
        {.weighted = true, .layout = layout, .columns = 8, .lengths = {9, 2}},
        /*seed=*/0);
    const Range all{0, bags.plan.size()};
    // Each turn takes two runs, so all that may fail upload their operands.
    int failures = 0;
    for (int call = 0; call < 40; ++call) {
      gpu_.faults().Arm(Fault::kRecoverable, call);
      const auto result = harness.Run(bags.plan, bags.source, all);
      gpu_.faults().Arm(Fault::kNone, 0);
      failures += result.ok() ? 0 : 1;
      EXPECT_TRUE(!result.ok() ||
                  SameNumbers(DType::kFloat32, *result, bags.expected));
      EXPECT_EQ(cudaGetLastError(), cudaSuccess);
      harness.CheckBagsIn(bags, all);
    }
    EXPECT_GT(failures, 8);
  }
}

TEST_F(CudaFaultTest, AStickyErrorPoisons) {
  std::vector<StatusCode> codes = FailEveryCall(Fault::kSticky);
  // The last calls only tidy up after good results.
  while (!codes.empty() && codes.back() == StatusCode::kOk) codes.pop_back();
  EXPECT_GT(codes.size(), 50);
  EXPECT_THAT(codes, testing::Each(PoisonedError("").code()));
}

TEST_F(CudaFaultTest, AFaultInTheMiddleOfAWaitPoisons) {
  const auto backend = GetVendor().open(0, 0).value();
  constexpr std::string_view kText = "!sticky!";
  const Plan plan = Plan::Identity({DType::kUint8, {kText.size()}});
  const Buffer source = Buffer::Borrow(std::as_bytes(std::span(kText)));
  EXPECT_THAT(BackendHarness(*backend).Run(plan, source, {0, plan.size()}),
              StatusIs(PoisonedError("").code(), "CUDA error 700"));
}

TEST_F(CudaFaultTest, TheDeviceMayFillUpBeforeTheLimitIsReached) {
  const auto backend = GetVendor().open(0, 2 * Gpu::kMemoryBytes).value();
  const auto stream = backend->OpenStream(area_.bytes()).value();
  EXPECT_THAT(stream->Allocate(Gpu::kMemoryBytes + 1),
              StatusIs(StatusCode::kResourceExhausted, "CUDA error 2"));
  EXPECT_EQ(backend->memory_used(), 0);
  EXPECT_THAT(Serve(*stream), IsOk());
}

TEST_F(CudaFaultTest, FreedMemoryGoesBackToTheDriver) {
  const auto backend = GetVendor().open(0, 0).value();
  const auto stream = backend->OpenStream(area_.bytes()).value();
  const auto& reserved =
      gpu_.faults().counter(standin::Counter::kBytesReserved);
  const auto hold = [&](int64_t size) {
    auto memory = stream->Allocate(size).value();
    EXPECT_THAT(stream->Upload(source_.bytes().first(1), *memory), IsOk());
    return memory;
  };
  hold(1 << 20);
  EXPECT_EQ(reserved, 1 << 20);
  const auto kept = hold(1 << 30);
  hold(int64_t{3} << 30);
  EXPECT_EQ(reserved, (1 << 30) + Pool::kSpareBytes);
}

TEST(CudaVendorTest, CountsAndOpensEachDevice) {
  const Vendor vendor = GetVendor();
  EXPECT_EQ(vendor.kind, "cuda");
  setenv("GATHERD_STANDIN_GPUS", "0", 1);
  EXPECT_THAT(vendor.count_devices(), StatusIs(StatusCode::kNotFound, "GPU"));
  setenv("GATHERD_STANDIN_GPUS", "2", 1);
  EXPECT_EQ(vendor.count_devices().value(), 2);
  EXPECT_EQ(vendor.uuid_of(1), "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1");
  EXPECT_THAT(vendor.open(2, 0), StatusIs(StatusCode::kInternal, "GPU 2"));
  const auto backend = vendor.open(1, 0).value();
  EXPECT_GT(backend->memory_limit(), Gpu::kMemoryBytes / 2);
  EXPECT_LT(backend->memory_limit(), Gpu::kMemoryBytes);
  BackendHarness(*backend).CheckRandomChains(20, 60);
  EXPECT_GT(Gpu::At(1).held_count(), 0);
  unsetenv("GATHERD_STANDIN_GPUS");
}

TEST(CudaStandinDeathTest, ReportsBrokenRules) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  const OwnedStream stream = CreateStream().value();
  const auto pool = Pool::Create(0, 1024).value();
  const auto memory = pool->Allocate(16, stream.get()).value();
  ASSERT_THAT(Synchronize(stream.get()), IsOk());
  std::vector<std::byte> host(32);

  const auto copy = [&](size_t size, cudaMemcpyKind kind) {
    cudaMemcpyAsync(host.data(), memory->data(), size, kind, stream.get());
    return cudaStreamSynchronize(stream.get());
  };
  EXPECT_EQ(copy(16, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(host[0], std::byte{standin::kGarbage});
  EXPECT_DEATH(copy(17, cudaMemcpyDeviceToHost), "not inside device memory");
  EXPECT_DEATH(copy(16, cudaMemcpyHostToDevice), "not inside device memory");

  const auto gather_from_host = [&] {
    const Plan plan = Plan::Identity({DType::kUint8, {16}});
    EnqueueGather(ChooseLaunch(plan, {0, 16}, 16),
                  {host.data(), {}, nullptr, memory->data()}, stream.get())
        .IgnoreError();
    cudaStreamSynchronize(stream.get());
  };
  EXPECT_DEATH(gather_from_host(), "outside device memory");
  EXPECT_DEATH(std::exit(0), "leaked 4 objects, with 16 bytes");
}

}  // namespace
}  // namespace gatherd::cuda
