#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <latch>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/lower.h"
#include "kernels/ascend/vendor.h"
#include "tests/kernels/ascend/cases.h"
#include "tests/standins/ascend/machine.h"
#include "tests/support/backend_harness.h"
#include "tests/support/status_matchers.h"

namespace gatherd::ascend {
namespace {

namespace cann = standin::cann;
using enum absl::StatusCode;
using enum Triangle;
using standin::Fault;
using testing::ElementsAre;
using Trace = std::vector<std::string>;

struct Npu {
  explicit Npu(int64_t memory_limit = 0)
      : backend(GetVendor().open(0, memory_limit).value()) {}

  std::unique_ptr<Backend> backend;
  BackendHarness harness{*backend};
};

// Checks the result against the CPU's, and returns the vendor calls made.
Trace RunTraced(BackendHarness& harness, const Case& test, Range range) {
  Trace trace;
  cann::ThisThread().trace = &trace;
  const auto result = harness.Run(test.plan(), test.source(), range);
  cann::ThisThread().trace = nullptr;
  EXPECT_TRUE(result.ok() && *result == test.OnCpu(range))
      << result.status() << " in [" << range.begin << ", " << range.end << ")";
  return trace;
}

Trace RunAlone(const Case& test, Range range) {
  Npu npu;
  return RunTraced(npu.harness, test, range);
}

std::set<std::string> OperatorsIn(const Trace& trace) {
  std::set<std::string> names;
  for (const std::string& line : trace) {
    const size_t suffix = line.find("GetWorkspaceSize");
    if (suffix != std::string::npos) names.insert(line.substr(0, suffix));
  }
  return names;
}

// The calls that describe and launch operators, which are what CANN caches by.
Trace OperatorCalls(Trace trace) {
  std::erase_if(
      trace, [](const std::string& line) { return line.starts_with("aclrt"); });
  return trace;
}

// Runs `body` in a new process whose environment has `name` set to `value`.
// That process also repeats whatever the test did before.
void InProcessWith(const char* name, const char* value, void (*body)()) {
  const char* current = std::getenv(name);
  const std::string before = current == nullptr ? "" : current;
  setenv(name, value, /*replace=*/1);
  EXPECT_EXIT((body(), Finalize(), std::exit(testing::Test::HasFailure())),
              testing::ExitedWithCode(0), "");
  before.empty() ? unsetenv(name) : setenv(name, before.c_str(), /*replace=*/1);
}

bool IsLoaded(const char* library) {
  return dlopen(library, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

TEST(AscendTest, MatchesTheReferenceOnRandomChains) {
  Npu npu;
  npu.harness.CheckRandomChains(2000, 60);
  npu.harness.CheckRandomChains(150, 20'000);
  npu.harness.CheckRandomChains(4, 600'000);
  EXPECT_TRUE(IsLoaded("libopapi_math.so"));
}

TEST(AscendTest, WorksWithTheOlderLayout) {
  InProcessWith("LD_LIBRARY_PATH", GATHERD_STANDINS "/cann-legacy", [] {
    Npu npu;
    npu.harness.CheckRandomChains(500, 200);
    for (const Case& test : EveryPath())
      RunTraced(npu.harness, test, test.all());
    const Case sums = Case(DType::kFloat32, {4, 5}).Pool(BagMode::kSum);
    RunTraced(npu.harness, sums, sums.all());
    EXPECT_TRUE(IsLoaded("libascendcl.so") && IsLoaded("libopapi.so"));
    const acl::Api api = acl::Load().value();
    EXPECT_EQ(api.aclrtGetLastError, nullptr);
    EXPECT_EQ(GetVendor().uuid_of(0), "");
    EXPECT_THAT(GetVendor().open(2, 0), StatusIs(kUnavailable, "107001"));
  });
}

TEST(AscendTest, SaysThatCannIsMissing) {
  InProcessWith("LD_LIBRARY_PATH", GATHERD_STANDINS, [] {
    EXPECT_THAT(GetVendor().count_devices(),
                StatusIs(kNotFound, "cannot load CANN (libacl_rt.so"));
    EXPECT_EQ(GetVendor().uuid_of(0), "");
    EXPECT_THAT(GetVendor().open(0, 0), StatusIs(kUnavailable, "set_env.sh"));
  });
}

TEST(AscendTest, CountsDevices) {
  EXPECT_EQ(GetVendor().kind, "npu");
  EXPECT_EQ(GetVendor().count_devices().value(), 2);
  EXPECT_THAT(GetVendor().open(1, 0), IsOk());
  EXPECT_THAT(GetVendor().open(2, 0), StatusIs(kUnavailable, "aclrtSetDevice"));
}

TEST(AscendTest, SaysThatCannSeesNoDevice) {
  InProcessWith("GATHERD_STANDIN_NPUS", "0", [] {
    EXPECT_THAT(GetVendor().count_devices(), StatusIs(kNotFound, "no NPU"));
  });
}

// Makes a call fail that precedes the choice of a device, while this lives.
struct Failing {
  static constexpr const char* kVariable = "GATHERD_STANDIN_NPU_FAILURE";

  explicit Failing(const char* call_and_code) {
    setenv(kVariable, call_and_code, /*replace=*/1);
  }
  ~Failing() { unsetenv(kVariable); }
};

TEST(AscendTest, OnlyTheLackOfADeviceIsFinal) {
  for (const auto& [failure, code] :
       {std::pair("aclInit:507008", kUnavailable),
        std::pair("aclInit:207004", kNotFound),
        std::pair("aclrtGetDeviceCount:507899", kUnavailable),
        std::pair("aclrtGetDeviceCount:207004", kNotFound)}) {
    const Failing failing(failure);
    EXPECT_THAT(GetVendor().count_devices(), StatusIs(code)) << failure;
    EXPECT_THAT(GetVendor().open(0, 0), StatusIs(kUnavailable)) << failure;
  }
  EXPECT_EQ(GetVendor().count_devices().value(), 2);
}

TEST(AscendTest, ReportsUuidsWithoutOpeningADevice) {
  const int64_t calls = cann::FindDevice(0)->faults.calls();
  EXPECT_EQ(GetVendor().uuid_of(0), "a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf");
  EXPECT_EQ(GetVendor().uuid_of(1), "b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf");
  EXPECT_EQ(cann::FindDevice(0)->faults.calls(), calls);

  const Failing failing("aclrtDeviceGetUuid:207000");
  EXPECT_EQ(GetVendor().uuid_of(0), "");
  EXPECT_EQ(cann::ThisThread().message, "");
}

TEST(AscendTest, FinalizesCann) {
  ASSERT_THAT(GetVendor().count_devices(), IsOk());
  ASSERT_TRUE(cann::Initialized());
  Finalize();
  EXPECT_FALSE(cann::Initialized());
}

TEST(AscendTest, SortsVendorCodes) {
  for (const int code : {200000, 207001, 207018})
    EXPECT_THAT(ToStatus(code, ""), StatusIs(kResourceExhausted)) << code;
  for (const int code : {100000, 107008, 161002, 361001, 561003, 561103})
    EXPECT_THAT(ToStatus(code, ""), StatusIs(kInternal)) << code;
  for (const int code : {507035, 507046, 507053, 107019, 500000, 42})
    EXPECT_TRUE(IsPoisoned(ToStatus(code, ""))) << code;
}

// Checks whole results and ranges that cut rows and matrices.
void ExpectFastPath(const Case& test, const std::string& name) {
  SCOPED_TRACE(name + " to " + FormatShape(test.plan().shape()));
  Npu npu;
  const Case general = test.Generalized();
  const int64_t size = test.plan().size();
  EXPECT_THAT(OperatorsIn(RunTraced(npu.harness, test, test.all())),
              ElementsAre(name));
  EXPECT_EQ(LowerFront(general.plan(), size, test.all()).positions.size(),
            size);
  for (const Range range : {test.all(), {1, size - 1}, {size / 3, size - 8}}) {
    EXPECT_TRUE(
        OperatorsIn(RunTraced(npu.harness, test, range)).contains(name));
    EXPECT_EQ(npu.harness.Run(test.plan(), test.source(), range).value(),
              npu.harness.Run(general.plan(), test.source(), range).value());
  }
}

constexpr std::array kWidths = {DType::kUint8, DType::kBfloat16,
                                DType::kFloat32, DType::kComplex64,
                                DType::kComplex128};

TEST(AscendFastPathTest, SelectsWholeRows) {
  for (const DType dtype : kWidths) {
    Case table(dtype, {30, 6});
    for (const Case& test : {table.Take(1, 20), table.MaskRows(),
                             table.Index({Slice{.step = -2}})}) {
      ExpectFastPath(test, "aclnnIndexSelect");
      EXPECT_EQ(LowerFront(test.plan(), 180, test.all()).output_shape,
                test.plan().shape());
    }
    const Case rows = table.Take(1, 20);
    EXPECT_EQ(LowerFront(rows.plan(), 180, rows.all()).tables.size(), 1);
  }
}

TEST(AscendFastPathTest, IndexesWithSeveralArrays) {
  for (const DType dtype : kWidths) {
    ExpectFastPath(Case(dtype, {4, 5, 6}).Take(2, 40), "aclnnIndex");
    ExpectFastPath(Case(dtype, {4, 5, 6}).Take(3, 40), "aclnnIndex");
    ExpectFastPath(Case(dtype, Shape(7, 2)).Take(7, 40), "aclnnIndex");
    ExpectFastPath(Case(dtype, Shape(8, 2)).Take(8, 40), "aclnnIndexSelect");
  }
}

TEST(AscendFastPathTest, CutsTriangles) {
  for (const DType dtype : kWidths) {
    const bool wide = WidthOf(dtype) == 16;
    for (const Case& test : {Case(dtype, {7, 9}), Case(dtype, {2, 3, 5, 4})}) {
      for (const int64_t k : Dims{INT64_MIN, -2, 0, 3, INT64_MAX}) {
        ExpectFastPath(test.Cut(kLower, k),
                       wide ? "aclnnIndexSelect" : "aclnnTril");
        ExpectFastPath(test.Cut(kUpper, k),
                       wide ? "aclnnIndexSelect" : "aclnnTriu");
      }
    }
  }
}

// A case's source is random, so some of these halves are NaNs of either kind.
TEST(AscendFastPathTest, KeepsTheBitsOfHalves) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    Case cube(dtype, {40, 40, 41});
    ExpectFastPath(cube.Take(1, 40), "aclnnIndexSelect");
    ExpectFastPath(cube.Take(2, 2000), "aclnnIndex");
    ExpectFastPath(cube.Take(3, 50'000), "aclnnIndex");
    ExpectFastPath(cube.Cut(kLower, 3), "aclnnTril");
    ExpectFastPath(cube.Cut(kUpper, -3), "aclnnTriu");
  }
}

TEST(AscendTest, DescriptorsDoNotVaryWithTheIndices) {
  Npu npu;
  Case table(DType::kFloat32, {500, 4, 16});
  const auto draw = [&] {
    const Case rows = table.Take(1, 3);
    return std::vector{rows, table.Take(2, 3), rows.Cut(kLower, 0),
                       rows.Index({Slice{}, Slice{.step = 2}})};
  };
  const std::vector<Case> first = draw();
  const std::vector<Case> second = draw();
  for (size_t n = 0; n < first.size(); ++n) {
    const Range all = first[n].all();
    ASSERT_NE(first[n].OnCpu(all), second[n].OnCpu(all));
    EXPECT_EQ(OperatorCalls(RunTraced(npu.harness, first[n], all)),
              OperatorCalls(RunTraced(npu.harness, second[n], all)));
  }
}

TEST(AscendTest, DescriptorsDoNotVaryWithAnAlignedPosition) {
  Case table(DType::kFloat32, {50, 4, 16});
  for (const Case& test : {table.Take(1, 64), table.Cut(kLower, 0)}) {
    EXPECT_EQ(OperatorCalls(RunAlone(test, {0, 1024})),
              OperatorCalls(RunAlone(test, {2048, 3072})));
  }
}

TEST(AscendLowerTest, StepsAreBoundedByTheRangeBeyond32Bits) {
  constexpr int64_t kSide = 100'000;
  const MemoryPool pool(0);
  const auto lower = [&](DType dtype) {
    const Fused plan =
        PlanTriangle(Plan::Identity({dtype, {kSide, kSide}}), kLower, 0, pool);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it throws.
    return LowerFront(plan.value().value(), kSide * kSide,
                      {90'000 * kSide, 90'005 * kSide + 7});
  };
  const Step fast = lower(DType::kUint8);
  EXPECT_EQ(fast.input_first, 90'000 * kSide);
  EXPECT_THAT(fast.input_shape, ElementsAre(5, kSide));
  EXPECT_EQ(fast.diagonal, 90'000);

  const Step general = lower(DType::kComplex128);
  ASSERT_EQ(general.positions.size(), kMaxStepIndices);
  EXPECT_EQ(general.input_first + general.positions[90'000], 90'000 * 100'001L);
  EXPECT_EQ(general.input_first + general.positions[90'001], kZeroElement);
}

TEST(AscendTest, CallsDoNotDependOnOtherCalls) {
  const Case batch = Case(DType::kFloat32, {2, 3, 4}).Cut(kLower, 0);
  const Case square(DType::kFloat32, {1, 200, 200});
  // An empty tril never reaches a back end.
  std::vector<Case> cases = {batch,
                             batch,
                             Case(DType::kFloat32, {5, 6}).Cut(kLower, 0),
                             batch,
                             square.Cut(kLower, 200),
                             square.Cut(kLower, -200)};
  std::ranges::copy(EveryPath(), std::back_inserter(cases));
  std::vector<Trace> alone;
  for (const Case& test : cases) {
    alone.push_back(OperatorCalls(RunAlone(test, test.all())));
    ASSERT_EQ(OperatorsIn(alone.back()).size(), 1);
  }

  constexpr int kThreads = 4;
  const auto backend = GetVendor().open(0, 0).value();
  std::latch start(kThreads);
  std::array<std::jthread, kThreads> threads;
  for (size_t first = 0; first < kThreads; ++first) {
    threads[first] = std::jthread([&, first] {
      BackendHarness harness(*backend);
      start.arrive_and_wait();
      for (size_t turn = 0; turn < 10 * cases.size(); ++turn) {
        const size_t n = turn * (first + 1) % cases.size();
        EXPECT_EQ(OperatorCalls(RunTraced(harness, cases[n], cases[n].all())),
                  alone[n]);
      }
    });
  }
}

standin::FaultInjector& Faults() { return cann::FindDevice(0)->faults; }

using Check = void(Npu&, const Case&, const absl::Status&);

// Injects `fault` at each vendor call of a run in turn, and counts the runs
// that fail. A first run uploads its operands; a second has them in the area,
// and here needs a workspace from the pool.
int SweepRun(Fault fault, const Case& test, bool second, Check* check) {
  const Range range{1, test.plan().size() - 1};
  std::atomic<int64_t>& workspace = cann::FindDevice(0)->extra_workspace;
  const auto open = [&] {
    auto npu = std::make_unique<Npu>();
    if (second) RunTraced(npu->harness, test, range);
    workspace = second ? 2 << 20 : 0;
    return npu;
  };
  const size_t calls = RunTraced(open()->harness, test, range).size();
  int failures = 0;
  for (size_t call = 0; call < calls; ++call) {
    SCOPED_TRACE(testing::Message() << "call " << call << " of " << calls);
    workspace = 0;
    std::unique_ptr<Npu> npu = open();
    Faults().Arm(fault, call);
    const auto result = npu->harness.Run(test.plan(), test.source(), range);
    EXPECT_TRUE(!result.ok() || *result == test.OnCpu(range));
    failures += result.ok() ? 0 : 1;
    EXPECT_EQ(npu->backend->memory_used(), 0);
    using enum cann::Kind;
    for (const cann::Kind kind : {kTensor, kList, kExecutor})
      EXPECT_EQ(cann::CountHandles(kind), 0);
    check(*npu, test, result.status());
    npu.reset();
    if (fault == Fault::kSticky) cann::PowerCycle();
    EXPECT_EQ(cann::FindDevice(0)->bytes_used, 0);
  }
  workspace = 0;
  return failures;
}

// `check` gets each run's status, after its result and its clean-up have been
// checked.
void Sweep(Fault fault, Check* check) {
  std::vector<Case> cases = EveryPath();
  // The range cuts the outer bags, which go to the host, but not the middle
  // one.
  for (const BagMode mode : {BagMode::kSum, BagMode::kMean})
    cases.push_back(Case(DType::kFloat32, {4, 5}).Pool(mode));
  for (const Case& test : cases) {
    EXPECT_GT(SweepRun(fault, test, /*second=*/false, check), 5);
    EXPECT_GT(SweepRun(fault, test, /*second=*/true, check), 5);
  }
}

TEST(AscendFaultTest, ARecoverableFaultFailsOneCall) {
  Sweep(Fault::kRecoverable,
        [](Npu& npu, const Case& test, const absl::Status& status) {
          EXPECT_THAT(status.code(),
                      testing::AnyOf(kOk, kInternal, kResourceExhausted));
          EXPECT_EQ(cann::ThisThread().last_error, 0);
          EXPECT_EQ(cann::ThisThread().message, "");
          RunTraced(npu.harness, test, test.all());
        });
}

TEST(AscendFaultTest, AStickyFaultPoisons) {
  Sweep(Fault::kSticky,
        [](Npu& npu, const Case& test, const absl::Status& status) {
          // A fault in the last frees comes after the result.
          EXPECT_TRUE(status.ok() || IsPoisoned(status)) << status;
          EXPECT_TRUE(IsPoisoned(
              npu.harness.Run(test.plan(), test.source(), {0, 1}).status()));
        });
}

TEST(AscendFaultTest, AStreamThatCannotBeWaitedForPoisons) {
  {
    const Case test = EveryPath()[0];
    const Trace trace = RunAlone(test, test.all());
    Npu npu;
    const auto wait =
        std::ranges::find(trace, "aclrtSynchronizeStreamWithTimeout");
    Faults().Arm(Fault::kRecoverable, wait - trace.begin(), /*count=*/2);
    EXPECT_TRUE(IsPoisoned(
        npu.harness.Run(test.plan(), test.source(), test.all()).status()));
  }
  cann::PowerCycle();
}

TEST(AscendFaultTest, AFailedStartLeavesNothingBehind) {
  for (int call = 0; call < 8; ++call) {
    Faults().Arm(Fault::kRecoverable, call);
    if (const auto backend = GetVendor().open(0, 0); backend.ok()) {
      EXPECT_FALSE((*backend)->OpenStream({}).ok()) << call;
    }
    EXPECT_EQ(cann::CountHandles(cann::Kind::kContext), 0);
    EXPECT_EQ(cann::FindDevice(0)->references, 0);
    EXPECT_EQ(cann::FindDevice(0)->bytes_used, 0);
  }
}

}  // namespace
}  // namespace gatherd::ascend
