// A thread takes its bag's rows in order, so sums have the CPU's bits and no
// thread waits for another. Neighbouring threads take neighbouring columns, so
// a warp reads one wide row at a time, or narrow rows of several bags.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/cuda/bags.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/word.cuh"

namespace gatherd::cuda {
namespace {

// The compiler never fuses these two operations.
__device__ __forceinline__ float AddProduct(float sum, float a, float b) {
  return __fadd_rn(sum, __fmul_rn(a, b));
}
__device__ __forceinline__ double AddProduct(double sum, double a, double b) {
  return __dadd_rn(sum, __dmul_rn(a, b));
}

__device__ __forceinline__ float MeanOf(float sum, int64_t count) {
  return __fdiv_rn(sum, static_cast<float>(count));
}
__device__ __forceinline__ double MeanOf(double sum, int64_t count) {
  return __ddiv_rn(sum, static_cast<double>(count));
}

// One unit of a bag's result, from the rows so far.
template <typename Element, typename Unit>
class Reduction {
 public:
  __device__ __forceinline__ Reduction(const Bags& bags, int64_t rows)
      : max_(bags.max), divisor_(bags.mean ? rows : 0) {
    for (Number& number : numbers_)
      number = max_ && rows > 0 ? -std::numeric_limits<Number>::infinity() : 0;
  }

  // Takes the first `count` units. A test of the mode inside the loops would
  // have each element pay for both.
  template <size_t kCount>
  __device__ __forceinline__ void Take(
      const std::array<Unit, kCount>& units,
      const std::array<Element, kCount>& weights, int count) {
    const auto take = [&](auto combine) {
      GATHERD_UNROLLED_LOOP
      for (int row = 0; row < int{kCount}; ++row) {
        if (row == count) break;
        const auto elements = std::bit_cast<Elements>(units[row]);
        GATHERD_UNROLLED_LOOP
        for (size_t i = 0; i < kLength; ++i) {
          numbers_[i] = combine(numbers_[i], static_cast<Number>(weights[row]),
                                static_cast<Number>(elements[i]));
        }
      }
    };
    if (max_) {
      take([](Number most, Number /*weight*/, Number value) {
        return value > most || std::isnan(value) ? value : most;
      });
    } else {
      take([](Number sum, Number weight, Number value) {
        return AddProduct(sum, weight, value);
      });
    }
  }

  __device__ __forceinline__ Unit Result() const {
    Elements elements;
    GATHERD_UNROLLED_LOOP
    for (size_t i = 0; i < kLength; ++i) {
      elements[i] = static_cast<Element>(
          divisor_ > 0 ? MeanOf(numbers_[i], divisor_) : numbers_[i]);
    }
    return std::bit_cast<Unit>(elements);
  }

 private:
  static constexpr size_t kLength =
      std::is_same_v<Unit, Word> ? kWordBytes / sizeof(Element) : 1;
  using Elements = std::array<Element, kLength>;
  using Number =
      std::conditional_t<std::is_same_v<Element, double>, double, float>;

  bool max_;
  int64_t divisor_;
  std::array<Number, kLength> numbers_;
};

// The `count` rows from `first` on, whose loads are in flight together.
struct Batch {
  // Past the count, the last row repeats, so that no load needs a condition.
  __device__ __forceinline__ int Clamp(int i) const {
    return std::min(i, count - 1);
  }

  int64_t first;
  int count;
};

template <typename Rows>
constexpr int kBatchRows = std::is_same_v<Rows, ListedRows> ? 8 : 4;

// Sets one of `values` for each of the batch's rows, from `entries`.
template <typename Entry, typename Value, size_t kCount>
__device__ __forceinline__ void ReadEntries(const void* entries, Batch batch,
                                            std::array<Value, kCount>& values) {
  const Entry* const first = static_cast<const Entry*>(entries) + batch.first;
  GATHERD_UNROLLED_LOOP
  for (int i = 0; i < int{kCount}; ++i)
    values[i] = __ldg(first + batch.Clamp(i));
}

template <typename Unit>
__device__ __forceinline__ auto ReadColumn(const Bags& /*bags*/,
                                           const ListedRows& rows,
                                           const Unit* source, Batch batch,
                                           uint64_t column) {
  constexpr int kCount = kBatchRows<ListedRows>;
  std::array<int64_t, kCount> ids{};
  if (rows.narrow) {
    ReadEntries<int32_t>(rows.ids, batch, ids);
  } else if (rows.ids != nullptr) {
    ReadEntries<int64_t>(rows.ids, batch, ids);
  }
  const Unit* const first = source + rows.first + column;
  std::array<Unit, kCount> units;
  GATHERD_UNROLLED_LOOP
  for (int i = 0; i < kCount; ++i)
    units[i] = __ldg(first + rows.pitch * ids[i]);
  return units;
}

template <typename Element>
__device__ __forceinline__ auto ReadColumn(const Bags& bags,
                                           const SpilledProgram& rows,
                                           const Element* source, Batch batch,
                                           uint64_t column) {
  std::array<uint64_t, kBatchRows<SpilledProgram>> numbers;
  for (int i = 0; i < kBatchRows<SpilledProgram>; ++i)
    numbers[i] = (batch.first + batch.Clamp(i)) * bags.columns + column;
  return GatherAt(rows, source, numbers);
}

template <typename Rows, typename Element, typename Unit>
__global__ void ReduceBags(const Bags __grid_constant__ bags,
                           const Rows __grid_constant__ rows,
                           const Unit* source, Unit* out) {
  constexpr int kCount = kBatchRows<Rows>;
  GATHERD_SHORT_LOOP
  for (uint64_t n =
           bags.begin + uint64_t{blockIdx.x} * kBagThreads + threadIdx.x;
       n < bags.end; n += uint64_t{gridDim.x} * kBagThreads) {
    const uint64_t bag = Divide(n, bags.column_divisor);
    const uint64_t column = n - bag * bags.columns;
    const int64_t begin = __ldg(bags.starts + bag);
    const int64_t end = __ldg(bags.starts + bag + 1);
    Reduction<Element, Unit> reduction(bags, end - begin);
    GATHERD_SHORT_LOOP
    for (int64_t row = begin; row < end; row += kCount) {
      const Batch batch{row,
                        static_cast<int>(std::min(end - row, int64_t{kCount}))};
      std::array<Element, kCount> weights;
      for (Element& weight : weights) weight = static_cast<Element>(1.0F);
      if (bags.weights != nullptr)
        ReadEntries<Element>(bags.weights, batch, weights);
      reduction.Take(ReadColumn(bags, rows, source, batch, column), weights,
                     batch.count);
    }
    out[n - bags.begin] = reduction.Result();
  }
}

template <bool kAligned, typename Rows>
cudaError_t LaunchForReal(int blocks, const Bags& bags, const Rows& rows,
                          const std::byte* source, std::byte* out,
                          cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kBagThreads);
  config.stream = stream;
  const auto launch = [&]<typename Element>(Element /*element*/) {
    using Unit = std::conditional_t<kAligned, Word, Element>;
    return cudaLaunchKernelEx(&config, ReduceBags<Rows, Element, Unit>, bags,
                              rows, reinterpret_cast<const Unit*>(source),
                              reinterpret_cast<Unit*>(out));
  };
  if (bags.real == Real::kFloat16) return launch(__half{});
  if (bags.real == Real::kBfloat16) return launch(__nv_bfloat16{});
  return bags.real == Real::kFloat32 ? launch(float{}) : launch(double{});
}

}  // namespace

cudaError_t LaunchBags(int blocks, const Bags& bags, const ListedRows& rows,
                       const std::byte* source, std::byte* out,
                       cudaStream_t stream) {
  return rows.aligned
             ? LaunchForReal<true>(blocks, bags, rows, source, out, stream)
             : LaunchForReal<false>(blocks, bags, rows, source, out, stream);
}

cudaError_t LaunchBags(int blocks, const Bags& bags, const SpilledProgram& rows,
                       const std::byte* source, std::byte* out,
                       cudaStream_t stream) {
  return LaunchForReal<false>(blocks, bags, rows, source, out, stream);
}

}  // namespace gatherd::cuda
