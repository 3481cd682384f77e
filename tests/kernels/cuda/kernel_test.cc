// Seeded random plans that reach each kernel, against the CPU's results.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/gather.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/vendor.h"
#include "tests/support/backend_harness.h"

namespace gatherd::cuda {
namespace {

// In order of width. The column tier takes all but the last.
constexpr std::array kDTypes = {DType::kUint8, DType::kInt16, DType::kInt32,
                                DType::kInt64, DType::kComplex128};

// A plan, and how many elements its source has.
struct Sample {
  Plan plan;
  int64_t source_size;
};

class CudaKernelTest : public testing::Test {
 protected:
  void SetUp() override {
    const absl::StatusOr<int> count = GetVendor().count_devices();
    if (!count.ok()) GTEST_SKIP() << count.status();
    backend_ = GetVendor().open(0, 0).value();
    harness_ = std::make_unique<BackendHarness>(*backend_);
  }

  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  // Small numbers are as likely as large ones.
  int64_t UpToBits(int bits) { return Between(1, 1 << Between(0, bits)); }

  DType RandomDType(int choices) { return kDTypes[Between(0, choices - 1)]; }

  // Varies along `axis`, over entries below `bound`. Both extremes occur.
  Lookup RandomLookup(const Shape& shape, int axis, int64_t bound,
                      int64_t scale) {
    Lookup lookup{
        {Buffer(), Between(0, 1) == 0}, {0, Dims(shape.size())}, scale};
    lookup.position.strides[axis] = 1;
    const Tensor table =
        Tensor::Allocate({lookup.table.narrow ? DType::kInt32 : DType::kInt64,
                          {shape[axis]}},
                         host_)
            .value();
    const auto fill = [&](auto entries) {
      for (auto& entry : entries) entry = Between(0, bound - 1);
      entries.front() = bound - 1;
      entries.back() = 0;
    };
    if (lookup.table.narrow) {
      fill(table.values<int32_t>());
    } else {
      fill(table.values<int64_t>());
    }
    lookup.table.buffer = table.buffer;
    return lookup;
  }

  // Picks from `rows` source rows that are `pitch` elements apart, by a table
  // or in order, and then reads `length` elements of each.
  Sample RandomRows(DType dtype, int64_t rows, int64_t length, int64_t pitch,
                    int64_t start) {
    Plan plan{{dtype, {rows, length}}, {{start, {pitch, 1}}}};
    if (Between(0, 2) > 0) {
      plan.offset.affine.strides[0] = 0;
      plan.offset.lookups.push_back(RandomLookup(plan.shape(), 0, rows, pitch));
    }
    return {plan, start + (rows - 1) * pitch + length};
  }

  // Up to three cuts, of every slope, and some that a table moves.
  void AddGuards(Plan& plan) {
    const int64_t length = plan.shape()[1];
    for (int64_t count = Between(0, 3); count > 0; --count) {
      const int64_t slope = Between(-1, 1);
      Formula guard{{-slope * Between(0, length), {Between(-1, 0), slope}}};
      if (Between(0, 3) == 0)
        guard.lookups.push_back(RandomLookup(plan.shape(), 0, length, 1));
      plan.guards.push_back(guard);
    }
  }

  // Picks `columns` from among the first `reach` of each source row.
  Sample RandomColumns(DType dtype, int64_t rows, int64_t columns,
                       int64_t pitch, int64_t reach) {
    Sample sample = RandomRows(dtype, rows, reach, pitch,
                               Between(0, 1) * Between(0, kWordBytes));
    Plan& plan = sample.plan;
    plan.type.shape[1] = columns;
    plan.offset.affine.strides[1] = 0;
    plan.offset.lookups.insert(Between(0, 1) == 0 ? plan.offset.lookups.begin()
                                                  : plan.offset.lookups.end(),
                               RandomLookup(plan.shape(), 1, reach, 1));
    return sample;
  }

  // Starts in the first quarter, on a multiple of `step`, and ends in the last.
  Range RandomRange(const Plan& plan, int64_t step = 1) {
    if (Between(0, 3) == 0) return {0, plan.size()};
    return {Between(0, plan.size() / 4) / step * step,
            plan.size() - Between(0, plan.size() / 4)};
  }

  void ExpectRight(const Sample& sample, Range range,
                   const std::string& kernel) {
    const auto& [plan, source_size] = sample;
    const int64_t width = WidthOf(plan.type.dtype);
    const Buffer source = host_.Allocate(source_size * width).value();
    for (std::byte& byte : source.bytes())
      byte = static_cast<std::byte>(random_());
    SCOPED_TRACE(testing::Message()
                 << FormatShape(plan.shape()) << " of width " << width << ", "
                 << range.begin << " to " << range.end);
    const std::string name = NameOf(ChooseLaunch(plan, range, source.size()));
    EXPECT_TRUE(name.starts_with(kernel)) << name;
    std::vector<std::byte> expected(range.size() * width);
    cpu::Gather(plan, source.bytes(), range, expected.data());
    EXPECT_TRUE(harness_->Run(plan, source, range).value() == expected);
  }

  std::mt19937_64 random_;
  const MemoryPool host_{int64_t{1} << 30};
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<BackendHarness> harness_;
};

TEST_F(CudaKernelTest, AlignedRows) {
  for (int turn = 0; turn < 300 && !HasFailure(); ++turn) {
    const DType dtype = RandomDType(5);
    const int64_t word = kWordBytes / WidthOf(dtype);
    const int64_t length = (1 + UpToBits(7)) * word;
    Sample sample =
        RandomRows(dtype, 1 + UpToBits(7), length,
                   length + Between(0, 2) * word, Between(0, 2) * word);
    AddGuards(sample.plan);
    ExpectRight(sample, RandomRange(sample.plan, word), "rows");
  }
}

TEST_F(CudaKernelTest, UnalignedRows) {
  for (int turn = 0; turn < 500 && !HasFailure(); ++turn) {
    const int64_t length = 1 + UpToBits(9);
    // An odd pitch, with a gap so that rows do not merge.
    Sample sample = RandomRows(RandomDType(4), 1 + UpToBits(8), length,
                               (length + Between(1, 9)) | 1, Between(0, 17));
    AddGuards(sample.plan);
    ExpectRight(sample, RandomRange(sample.plan), "unaligned rows");
  }
}

TEST_F(CudaKernelTest, SlicesFromEveryAlignment) {
  for (int64_t start = 0; start <= kWordBytes; ++start) {
    const int64_t size = 1 + UpToBits(16);
    const Plan plan{{DType::kUint8, {size}}, {{start, {1}}}};
    ExpectRight({plan, start + size}, {0, size},
                start % kWordBytes == 0 ? "rows" : "unaligned rows");
  }
}

TEST_F(CudaKernelTest, Columns) {
  for (int turn = 0; turn < 200 && !HasFailure(); ++turn) {
    const int64_t pitch =
        Between(0, 1) == 0 ? 1 + UpToBits(8) : 16 * UpToBits(4);
    const int64_t columns = Between(pitch / 2 + 1, 2 * pitch);
    // The last row's window often passes the end of the source.
    const Sample sample =
        RandomColumns(RandomDType(4), 70 + UpToBits(8), columns, pitch,
                      Between(pitch / 2 + 1, pitch));
    ExpectRight(sample, RandomRange(sample.plan), "columns");
  }
}

TEST_F(CudaKernelTest, ColumnsThatFillTheStage) {
  const int64_t pitch = kStageBytes / WidthOf(DType::kInt32);
  for (const int64_t less : {0, 1}) {
    const Sample sample = RandomColumns(DType::kInt32, 33, kStagePicks - less,
                                        pitch - less, pitch - less);
    ExpectRight(sample, {0, sample.plan.size()}, "columns");
  }
}

TEST_F(CudaKernelTest, ColumnsOutsideTheirWindows) {
  for (int turn = 0; turn < 50 && !HasFailure(); ++turn) {
    const int64_t pitch = 1 + UpToBits(7);
    Sample sample = RandomColumns(RandomDType(4), 70 + UpToBits(7), pitch,
                                  pitch, Between(pitch + 1, 3 * pitch));
    if (turn % 2 == 0) {
      // The same offsets, from windows that start before the source.
      const Shape& shape = sample.plan.shape();
      Lookup ones = RandomLookup(shape, 1, 1, 1);
      ones.table = {host_.Allocate(pitch * int64_t{sizeof(int64_t)}).value()};
      std::ranges::fill(
          Tensor{{DType::kInt64, {pitch}}, ones.table.buffer}.values<int64_t>(),
          20);
      sample.plan.offset.lookups.push_back(ones);
      sample.plan.offset.affine.constant -= 20;
    }
    ExpectRight(sample, RandomRange(sample.plan), "columns");
  }
}

TEST_F(CudaKernelTest, ColumnsFarIntoAHugeOutput) {
  for (int turn = 0; turn < 20 && !HasFailure(); ++turn) {
    const int64_t pitch = 8 + UpToBits(7);
    Sample sample = RandomColumns(RandomDType(4), 100, pitch, pitch, pitch);
    // Repeats the whole output along a new first axis.
    Plan& plan = sample.plan;
    const auto prepend = [](Dims& dims, int64_t n) {
      dims.insert(dims.begin(), n);
    };
    const int64_t period = plan.size();
    prepend(plan.type.shape, int64_t{1} << 32);
    prepend(plan.offset.affine.strides, 0);
    for (Lookup& lookup : plan.offset.lookups)
      prepend(lookup.position.strides, 0);
    ExpectRight(sample,
                {plan.size() - Between(period, 3 * period), plan.size()},
                "columns, 64-bit");
  }
}

}  // namespace
}  // namespace gatherd::cuda
