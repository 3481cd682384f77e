// What calls take from the driver and move across the bus, by the stand-in's
// counters.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/ascend/pool.h"
#include "kernels/ascend/vendor.h"
#include "tests/kernels/ascend/cases.h"
#include "tests/standins/ascend/machine.h"
#include "tests/support/status_matchers.h"

namespace gatherd::ascend {
namespace {

namespace cann = standin::cann;
using enum absl::StatusCode;
using enum standin::Counter;
using Memory = std::unique_ptr<DeviceMemory>;

constexpr int64_t kMiB = 1 << 20;

class AscendMemoryTest : public testing::Test {
 protected:
  ~AscendMemoryTest() override {
    device.bytes_of_others = 0;
    device.extra_workspace = 0;
  }

  void Open(int64_t limit = 0) {
    backend = GetVendor().open(0, limit).value();
    stream = backend->OpenStream({}).value();
    streams_own = device.faults.counter(kBytesReserved);
  }

  // How far a counter has risen since this was last asked.
  int64_t Take(standin::Counter counter) {
    return device.faults.counter(counter).exchange(0);
  }

  int64_t Reserved() {
    return device.faults.counter(kBytesReserved) - streams_own;
  }

  Memory Upload(const Buffer& buffer) const {
    Memory memory = stream->Allocate(buffer.size()).value();
    EXPECT_THAT(stream->Upload(buffer.bytes(), *memory), IsOk());
    return memory;
  }

  // Runs all of `test` in one call, with its tables in the area.
  absl::Status Run(const Case& test, Operand source,
                   const DeviceOutput& output) const {
    std::vector<Operand> tables;
    for (const Buffer& table : TablesOf(test.plan()))
      tables.push_back({.in_area = table.bytes()});
    return stream->Run({test.plan(), source, tables}, test.all(), output);
  }

  void ExpectResult(const Case& test, Operand source) const {
    std::vector<std::byte> result(test.plan().type.byte_size());
    EXPECT_THAT(Run(test, source, {.host = result}), IsOk());
    EXPECT_TRUE(result == test.OnCpu(test.all()));
  }

  cann::Device& device = *cann::FindDevice(0);
  std::unique_ptr<Backend> backend;
  std::unique_ptr<DeviceStream> stream;
  int64_t streams_own = 0;
};

TEST_F(AscendMemoryTest, ALookupIsOneLaunchAndOneSynchronise) {
  Open(16 * kMiB);
  const Case rows = Case(DType::kFloat32, {20'480, 128}).Take(1, 16);
  const Memory table = Upload(rows.source());
  EXPECT_EQ(backend->memory_used(), 12 * kMiB);
  for (const auto counter :
       {kSynchronises, kLaunches, kAllocations, kBytesToDevice, kBytesToHost}) {
    Take(counter);
  }
  ExpectResult(rows, {table.get()});
  EXPECT_EQ(Take(kSynchronises), 1);
  EXPECT_EQ(Take(kLaunches), 1);
  EXPECT_EQ(Take(kAllocations), 0);
  EXPECT_EQ(Take(kBytesToDevice), TableBytes(rows.plan()));
  EXPECT_EQ(Take(kBytesToHost), 16 * 512);
  EXPECT_EQ(Reserved(), 12 * kMiB);
}

TEST_F(AscendMemoryTest, NoSmallPassNeedsRoomUnderTheLimit) {
  Open(/*limit=*/1);
  Take(kAllocations);
  for (const Case& test : EveryPath()) {
    Take(kSynchronises);
    ExpectResult(test, {.in_area = test.source().bytes()});
    EXPECT_EQ(Take(kSynchronises), 1);
  }
  EXPECT_EQ(Take(kAllocations), 0);
}

TEST_F(AscendMemoryTest, FullBuffersDoNotOverlap) {
  Open(/*limit=*/1);
  const Case largest(DType::kUint8, {2048, kMaxAreaOperandBytes / 2048});
  for (const Case& test :
       {largest.Index({Slice{.step = -1}, Slice{.step = -1}}),
        Case(DType::kComplex128, {5, 5, 5, 2}).Take(3, 300'000),
        Case(DType::kComplex128, {5, 2}).Take(1, 300'000).Generalized()}) {
    ExpectResult(test, {.in_area = test.source().bytes()});
  }
}

TEST_F(AscendMemoryTest, ALargeResultGoesToTheHostInPiecesOfWholeRows) {
  Open();
  const Case rows = Case(DType::kUint8, {10, 1000}).Take(1, 20'000);
  const Memory table = Upload(rows.source());
  Take(kAllocations);
  Take(kLaunches);
  ExpectResult(rows, {table.get()});
  EXPECT_EQ(Take(kLaunches), 3);

  const Case long_rows = Case(DType::kUint8, {2, 9 * kMiB}).Take(1, 2);
  const Memory long_table = Upload(long_rows.source());
  ExpectResult(long_rows, {long_table.get()});
  EXPECT_EQ(Take(kAllocations), 1);
}

TEST_F(AscendMemoryTest, AnIntermediateStaysOnTheDevice) {
  Open();
  const Case rows = Case(DType::kUint8, {10, 999}).Take(1, 20'000);
  const Memory kept = stream->Allocate(rows.plan().size()).value();
  Take(kLaunches);
  Take(kBytesToHost);
  EXPECT_THAT(
      Run(rows, {.in_area = rows.source().bytes()}, {.memory = kept.get()}),
      IsOk());
  EXPECT_EQ(Take(kLaunches), 1);
  EXPECT_EQ(Take(kBytesToHost), 0);

  std::vector<std::byte> result(rows.plan().size());
  EXPECT_THAT(stream->Run({Plan::Identity(rows.plan().type), {kept.get()}, {}},
                          rows.all(), {.host = result}),
              IsOk());
  EXPECT_TRUE(result == rows.OnCpu(rows.all()));
}

TEST_F(AscendMemoryTest, ALargeWorkspaceIsReusedAndCounted) {
  Open(20 * kMiB);
  device.extra_workspace = 16 * kMiB;
  const Case test = EveryPath()[0];
  const Operand source{.in_area = test.source().bytes()};
  Take(kAllocations);
  for (const int allocations : {1, 0, 0}) {
    ExpectResult(test, source);
    EXPECT_EQ(Take(kAllocations), allocations);
    EXPECT_EQ(backend->memory_used(), 0);
  }

  // A fault may strike the executor's release too, or anything before it.
  device.extra_workspace = 20 * kMiB;
  std::vector<std::byte> result(test.plan().type.byte_size());
  const int64_t before = device.faults.calls();
  EXPECT_THAT(Run(test, source, {.host = result}),
              StatusIs(kResourceExhausted, "limit of 20971520"));
  for (int64_t call = device.faults.calls() - before - 1; call >= 0; --call) {
    device.faults.Arm(standin::Fault::kRecoverable, call);
    EXPECT_THAT(Run(test, source, {.host = result}).code(),
                testing::AnyOf(kResourceExhausted, kInternal));
    EXPECT_EQ(cann::CountHandles(cann::Kind::kExecutor), 0);
    EXPECT_EQ(cann::ThisThread().message, "");
  }
}

TEST_F(AscendMemoryTest, CountsThePagesThatTheDriverTakes) {
  Open();
  EXPECT_EQ(streams_own, 16 * kMiB);
  EXPECT_EQ(backend->memory_used(), 0);
  std::vector<Memory> held;
  for (const int64_t size :
       Dims{1, 4000, 4001, kMiB - 96, kMiB - 95, 2 * kMiB - 96, 2 * kMiB}) {
    held.push_back(stream->Allocate(size).value());
    EXPECT_EQ(backend->memory_used(), Reserved()) << size;
  }
  EXPECT_EQ(Reserved(), 4 * 4096 + 9 * kMiB);
  EXPECT_THAT(stream->Allocate(INT64_MAX), StatusIs(kResourceExhausted));
  held.clear();
  EXPECT_EQ(backend->memory_used(), 0);
}

TEST_F(AscendMemoryTest, ReusesABlockForAnySizeThatTakesItsPages) {
  Open();
  stream->Allocate(2 * kMiB).value().reset();
  Take(kAllocations);
  const Case larger(DType::kUint8, {4 * kMiB - 96});
  ExpectResult(larger, {Upload(larger.source()).get()});
  EXPECT_EQ(Take(kAllocations), 0);
}

TEST_F(AscendMemoryTest, GivesBackAllButASpare) {
  Open();
  stream->Allocate(1).value().reset();
  stream->Allocate(Pool::kSpareBytes).value().reset();
  EXPECT_EQ(Reserved(), 4096);

  const auto allocate_and_free = [&](int count, int64_t size) {
    std::vector<Memory> held(count);
    for (Memory& memory : held) memory = stream->Allocate(size).value();
  };
  allocate_and_free(40, kMiB);
  EXPECT_EQ(Reserved(), Pool::kSpareBytes);
  allocate_and_free(1000, 1);
  EXPECT_EQ(Reserved(), Pool::kSpareBlocks * 4096);
  stream.reset();
  backend.reset();
  EXPECT_EQ(device.faults.counter(kBytesReserved), 0);
}

TEST_F(AscendMemoryTest, SpareBlocksGiveWayToTheLimit) {
  Open(16 * kMiB);
  stream->Allocate(10 * kMiB).value().reset();
  const Memory held = stream->Allocate(12 * kMiB).value();
  EXPECT_EQ(Reserved(), 14 * kMiB);
  EXPECT_THAT(stream->Allocate(2 * kMiB),
              StatusIs(kResourceExhausted, "limit of 16777216"));
  EXPECT_EQ(backend->memory_used(), 14 * kMiB);
}

TEST_F(AscendMemoryTest, SpareBlocksGiveWayOnAFullDevice) {
  Open();
  stream->Allocate(10 * kMiB).value().reset();
  device.bytes_of_others = cann::kDeviceBytes - device.bytes_used;
  const Memory held = stream->Allocate(8 * kMiB).value();
  EXPECT_EQ(Reserved(), 10 * kMiB);
  EXPECT_THAT(stream->Allocate(2 * kMiB),
              StatusIs(kResourceExhausted, "aclrtMalloc"));
  EXPECT_EQ(backend->memory_used(), 10 * kMiB);
}

TEST_F(AscendMemoryTest, ANewWorkerStartsTheGaugeAfresh) {
  device.faults.counter(kBytesReserved) = 12345;
  Open();
  EXPECT_EQ(device.faults.counter(kBytesReserved), device.bytes_used.load());
}

}  // namespace
}  // namespace gatherd::ascend
