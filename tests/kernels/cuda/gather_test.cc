// Results, on whichever runtime is linked: the stand-in or the real one.

#include "kernels/cpu/gather.h"

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cuda/enqueue.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/pool.h"
#include "kernels/cuda/vendor.h"
#include "tests/support/backend_harness.h"
#include "tests/support/random_chain.h"
#include "tests/support/status_matchers.h"

namespace gatherd::cuda {
namespace {

using Bytes = std::vector<std::byte>;

class CudaGatherTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<int> count = GetVendor().count_devices();
    if (!count.ok()) GTEST_SKIP() << count.status();
    backend_ = GetVendor().open(0, 0).value();
  }

  Buffer RandomBytes(int64_t size) {
    Buffer buffer = host_.Allocate(size).value();
    for (std::byte& byte : buffer.bytes())
      byte = static_cast<std::byte>(random_());
    return buffer;
  }

  // A lookup of 0 or 1 that varies along every axis of `shape`.
  Lookup RandomLookup(const Shape& shape, int64_t scale) {
    const Tensor table =
        Tensor::Allocate({DType::kInt64, shape}, host_).value();
    for (int64_t& entry : table.values<int64_t>())
      entry = static_cast<int64_t>(random_() % 2);
    return {{table.buffer}, {0, RowMajorStrides(shape)}, scale};
  }

  static Bytes OnCpu(const Plan& plan, const Buffer& source, Range range) {
    Bytes bytes(range.size() * WidthOf(plan.type.dtype));
    cpu::Gather(plan, source.bytes(), range, bytes.data());
    return bytes;
  }

  void ExpectSameAsCpu(const Plan& plan, const Buffer& source, Range range) {
    EXPECT_TRUE(BackendHarness(*backend_).Run(plan, source, range).value() ==
                OnCpu(plan, source, range));
  }

  // Runs a chain in one call, into pinned memory outside the stream's area.
  void ExpectOneRunIsRight(const RandomChain& chain, bool keep) {
    const int64_t size = std::ssize(chain.expected);
    const Buffer result = host_.Allocate(size, Sharing::kShared).value();
    const auto pinned = backend_->Pin(result.bytes()).value();
    const auto stream = backend_->OpenStream(area_.bytes()).value();
    std::vector<std::unique_ptr<DeviceMemory>> owned;
    const auto upload = [&](const Buffer& buffer) {
      owned.push_back(stream->Allocate(buffer.size()).value());
      EXPECT_THAT(stream->Upload(buffer.bytes(), *owned.back()), IsOk());
      return Operand{owned.back().get()};
    };
    std::vector<Operand> tables;
    for (const Buffer& table : TablesOf(chain.plan))
      tables.push_back(upload(table));
    const DevicePlan plan{chain.plan, upload(chain.source), tables};
    const auto kept = keep ? stream->Allocate(size).value() : nullptr;
    const Range all{0, chain.plan.size()};
    EXPECT_THAT(stream->Run(plan, all, {result.bytes(), kept.get()}), IsOk());
    EXPECT_TRUE(std::ranges::equal(result.bytes(), chain.expected));
    if (!keep) return;
    // From the source to the device alone, and from there to the host.
    const auto again = stream->Allocate(size).value();
    EXPECT_THAT(stream->Run(plan, all, {.memory = again.get()}), IsOk());
    for (const DeviceMemory* memory : {kept.get(), again.get()}) {
      std::ranges::fill(result.bytes(), std::byte{0});
      EXPECT_THAT(stream->Run({Plan::Identity(chain.plan.type), {memory}, {}},
                              all, {result.bytes()}),
                  IsOk());
      EXPECT_TRUE(std::ranges::equal(result.bytes(), chain.expected));
    }
  }

  std::mt19937_64 random_;
  const MemoryPool host_{int64_t{1} << 30};
  const Buffer area_ = host_.Allocate(1 << 20, Sharing::kShared).value();
  std::unique_ptr<Backend> backend_;
};

// Runs `launch` on raw pointers, and checks that it writes its range alone.
void ExpectLaunchIsRight(const RandomChain& chain, const Launch& launch,
                         Pool& pool) {
  const OwnedStream stream = CreateStream().value();
  std::vector<std::unique_ptr<Allocation>> owned;
  const auto upload = [&](std::span<const std::byte> bytes) {
    owned.push_back(pool.Allocate(std::ssize(bytes), stream.get()).value());
    EXPECT_EQ(cudaMemcpyAsync(owned.back()->data(), bytes.data(), bytes.size(),
                              cudaMemcpyHostToDevice, stream.get()),
              cudaSuccess);
    return owned.back()->data();
  };
  std::vector<const std::byte*> tables;
  for (const Buffer& table : TablesOf(chain.plan))
    tables.push_back(upload(table.bytes()));
  const Bytes scratch(std::max<int64_t>(ScratchBytes(launch), 1));
  Bytes actual(chain.expected.size() + kWordBytes, std::byte{0xAA});
  Bytes expected = actual;
  std::ranges::copy(chain.expected, expected.begin());

  const Operands operands{upload(chain.source.bytes()), tables, upload(scratch),
                          upload(actual)};
  EXPECT_THAT(EnqueueGather(launch, operands, stream.get()), IsOk());
  EXPECT_EQ(cudaMemcpyAsync(actual.data(), operands.out, actual.size(),
                            cudaMemcpyDeviceToHost, stream.get()),
            cudaSuccess);
  EXPECT_THAT(Synchronize(stream.get()), IsOk());
  EXPECT_TRUE(actual == expected);
}

TEST_F(CudaGatherTest, MatchesTheReferenceOnTinyChains) {
  BackendHarness(*backend_).CheckRandomChains(3000, 60);
}

TEST_F(CudaGatherTest, MatchesTheReferenceAcrossBlocks) {
  BackendHarness(*backend_).CheckRandomChains(200, 20'000);
}

TEST_F(CudaGatherTest, EveryFormAndTierIsRightOnAGridOfOneBlock) {
  const auto pool = Pool::Create(0, int64_t{1} << 30).value();
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const RandomChain chain =
        MakeRandomChain(seed, seed % 10 == 0 ? 50'000 : 300);
    if (chain.expected.empty()) continue;
    SCOPED_TRACE(seed);
    Launch launch =
        ChooseLaunch(chain.plan, {0, chain.plan.size()}, chain.source.size());
    launch.blocks = launch.scan_blocks = 1;
    for (const Tier tier : {launch.tier, Tier::kElements}) {
      for (const Form form : {launch.form, Form::kWide, Form::kSpilled}) {
        Launch forced = launch;
        forced.tier = tier;
        forced.form = form;
        ExpectLaunchIsRight(chain, forced, *pool);
      }
    }
  }
}

TEST_F(CudaGatherTest, MovesRowsOfEveryLengthFromEveryAlignment) {
  BackendHarness harness(*backend_);
  for (int64_t length = 2; length <= 49; ++length) {
    for (int64_t skew = 0; skew < kWordBytes; ++skew) {
      // Backwards, so that rows touch both ends of the source.
      const int64_t pitch = length + 3;
      const Plan plan{{DType::kUint8, {5, length}},
                      {{skew + 4 * pitch, {-pitch, 1}}}};
      const Buffer source = RandomBytes(skew + 4 * pitch + length);
      const Range range{skew % 3, plan.size()};
      ASSERT_EQ(harness.Run(plan, source, range).value(),
                OnCpu(plan, source, range))
          << length << " bytes from " << skew;
    }
  }
}

TEST_F(CudaGatherTest, RunsManyLookupsAndEveryGuard) {
  const Shape shape = {3, 5, 7};
  Plan plan = Plan::Identity({DType::kInt16, shape});
  for (int scale = 1; scale <= 70; ++scale)
    plan.offset.lookups.push_back(RandomLookup(shape, scale));
  for (int guard = 0; guard < kMaxGuards; ++guard)
    plan.guards.push_back({{-6, {1, 1, 0}}, {RandomLookup(shape, 2)}});
  ExpectSameAsCpu(plan, RandomBytes(1 << 13), {0, plan.size()});
}

TEST_F(CudaGatherTest, RunsRangesFarIntoAHugeOutput) {
  // No two of these axes merge.
  Plan deep{{DType::kUint8, Shape(62, 2)}, {}};
  for (int axis = 0; axis < 62; ++axis)
    deep.offset.affine.strides.push_back(100 + axis);
  ExpectSameAsCpu(deep, RandomBytes(1 << 14), {deep.size() - 999, deep.size()});

  // The last narrow output, and the first outputs past 2^31 and 2^32 bytes.
  for (const int64_t side : {46'340, 46'341, 65'537}) {
    for (const int64_t step : {1, 2}) {
      const Plan lower{
          {DType::kUint8, {side, side}}, {{0, {3, step}}}, {{{9, {-1, 1}}}}};
      ExpectSameAsCpu(lower, RandomBytes(5 * side),
                      {lower.size() - 2 * side - 5, lower.size()});
    }
  }
}

TEST_F(CudaGatherTest, RunsSeveralPiecesInOneCall) {
  const Buffer source = RandomBytes(28 << 20);
  const Buffer cells = RandomBytes(source.size() / 8);
  // Ever sparser, with a stretch of empty blocks.
  for (int64_t n = 0; n < cells.size(); ++n) {
    if (n / 50'000 == 3 || (n > 2'400'000 && n % 97 != 0))
      cells.data()[n] = std::byte{0};
  }
  const Mask mask = Mask::Count(cells, host_).value();
  Plan masked = Plan::Identity({DType::kInt64, {mask.true_count()}});
  masked.mask = mask;
  const Plan rows{{DType::kInt16, {12'000, 1001}}, {{1, {1100, 1}}}};
  for (const Plan& plan : {masked, rows}) {
    const RandomChain chain{source, plan,
                            OnCpu(plan, source, {0, plan.size()})};
    ExpectOneRunIsRight(chain, /*keep=*/false);
    ExpectOneRunIsRight(chain, /*keep=*/true);
  }
  EXPECT_EQ(backend_->memory_used(), 0);
}

TEST_F(CudaGatherTest, StreamsRunSideBySide) {
  std::vector<std::jthread> threads(4);
  for (int first = 0; std::jthread& thread : threads) {
    thread = std::jthread([this, first] {
      BackendHarness harness(*backend_);
      for (int seed = first; seed < first + 100; ++seed) {
        const auto [source, plan, expected] = MakeRandomChain(seed, 2000);
        if (expected.empty()) continue;
        EXPECT_TRUE(harness.RunAndKeep(plan, source).value() == expected);
      }
    });
    first += 100;
  }
  threads.clear();
  EXPECT_EQ(backend_->memory_used(), 0);
}

TEST_F(CudaGatherTest, StaysWithinItsMemoryLimit) {
  const auto backend = GetVendor().open(0, 4096).value();
  EXPECT_EQ(backend->memory_limit(), 4096);
  const auto stream = backend->OpenStream(area_.bytes()).value();
  const auto full = StatusIs(absl::StatusCode::kResourceExhausted, "4096");
  EXPECT_THAT(stream->Allocate(4097), full);
  EXPECT_THAT(stream->Allocate(INT64_MAX), full);

  // A run whose output leaves the device needs no room.
  const auto source = stream->Allocate(4096).value();
  EXPECT_THAT(stream->Upload(area_.bytes().first(4096), *source), IsOk());
  EXPECT_THAT(stream->Allocate(1), full);
  const Plan plan = Plan::Identity({DType::kUint8, {4096}});
  EXPECT_THAT(stream->Run({plan, {source.get()}, {}}, {0, 4096},
                          {area_.bytes().first(4096)}),
              IsOk());
  EXPECT_EQ(backend->memory_used(), 4096);
}

TEST_F(CudaGatherTest, FindsAnIndexOutsideItsLimit) {
  const auto stream = backend_->OpenStream(area_.bytes()).value();
  const auto check = [&]<typename Index>(int64_t count, int64_t at,
                                         Index value) {
    std::vector<Index> indices(count, 9);
    indices[at] = value;
    const Tensor tensor = Tensor::View(indices);
    const auto source = stream->Allocate(tensor.buffer.size()).value();
    EXPECT_THAT(stream->Upload(tensor.buffer.bytes(), *source), IsOk());
    const auto copy = stream->Allocate(tensor.buffer.size()).value();
    return stream
        ->Run({Plan::Identity(tensor.type), {source.get()}, {}}, {0, count},
              {.memory = copy.get(), .index_limit = 10})
        .code();
  };
  constexpr auto kOutside = absl::StatusCode::kOutOfRange;
  for (const int64_t count : {2, 257, 1'100'000}) {
    for (const int64_t at : {int64_t{0}, count - 1}) {
      EXPECT_EQ(check(count, at, int32_t{10}), kOutside);
      EXPECT_EQ(check(count, at, int32_t{-1}), kOutside);
      EXPECT_EQ(check(count, at, int64_t{1} << 32), kOutside);
      EXPECT_EQ(check(count, at, int64_t{0}), absl::StatusCode::kOk);
    }
  }
}

}  // namespace
}  // namespace gatherd::cuda
