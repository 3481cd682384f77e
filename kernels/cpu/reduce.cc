#include "kernels/cpu/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/cpu/elements.h"

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

enum class Combine : uint8_t { kAdd, kAddWeighted, kMax };

// Without hardware for it, Highway converts float16 inexactly.
template <typename Element>
constexpr bool kHasVectors =
    !std::is_same_v<Element, Float16> || HWY_ARCH_ARM_A64 ||
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

// Covers the columns with ever narrower vectors, so that none reads past a row.
template <typename Element>
HWY_INLINE void ForEachVector(int64_t columns, auto visit) {
  using Computed = Element::Computed;
  int64_t column = 0;
  const auto cover = [&](auto d) HWY_ATTR {
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    for (; column + lanes <= columns; column += lanes) visit(d, column);
  };
  if constexpr (kHasVectors<Element>) {
    constexpr hn::ScalableTag<Computed> kWidest;
    cover(kWidest);
    if (column == columns) return;
    if constexpr (hn::MaxLanes(kWidest) > 8)
      cover(hn::CappedTag<Computed, 8>());
    if constexpr (hn::MaxLanes(kWidest) > 4)
      cover(hn::CappedTag<Computed, 4>());
  }
  cover(hn::CappedTag<Computed, 1>());
}

template <typename Element, typename D>
HWY_INLINE auto LoadWide(D d, const typename Element::Stored* from) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    typename Element::Stored element;  // A file may hold it at any address.
    std::memcpy(&element, static_cast<const void*>(from), sizeof(element));
    return hn::Set(d, Element::Load(element));
  } else if constexpr (sizeof(*from) > 2) {
    return hn::LoadU(d, from);
  } else {
    using Half = std::conditional_t<std::is_same_v<Element, Float16>,
                                    hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Half, D>(),
                                      reinterpret_cast<const Half*>(from)));
  }
}

template <typename Element, Combine kCombine>
class Reducer {
  using Stored = Element::Stored;
  using Computed = Element::Computed;

 public:
  static void Run(const Reduction& job) {
    const Pooling& pooling = job.pooling;
    const int64_t columns = job.columns;
    alignas(64) std::array<Computed, kMostReducedColumns> sums;
    const Stored* weights = nullptr;
    if constexpr (kCombine == Combine::kAddWeighted)
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): ReduceAs checks.
      weights = reinterpret_cast<const Stored*>(pooling.weights->data());

    RowBatch batch;
    int64_t row = pooling.start(job.bags.begin);
    std::byte* out = job.out;
    for (int64_t bag = job.bags.begin; bag < job.bags.end; ++bag) {
      const int64_t end = pooling.start(bag + 1);
      const int64_t count = end - row;
      const Computed initial = kCombine == Combine::kMax && count > 0
                                   ? -std::numeric_limits<Computed>::infinity()
                                   : 0;
      ForEachVector<Element>(columns, [&](auto d, int64_t column) HWY_ATTR {
        hn::StoreU(hn::Set(d, initial), d, &sums[column]);
      });
      while (row < end) {
        if (batch.count == 0) batch = job.next_batch(row);
        const int64_t stop = std::min(end, row + batch.count);
        batch.count -= stop - row;
        for (; row + 4 <= stop; row += 4)
          Take<4>(batch, weights, row, columns, sums.data());
        for (; row < stop; ++row)
          Take<1>(batch, weights, row, columns, sums.data());
      }
      const bool divides = pooling.mode == BagMode::kMean && count > 1;
      Finish(sums.data(), columns, divides ? count : 1, out);
      out += job.out_stride * sizeof(Stored);
    }
  }

 private:
  // Combines the batch's next rows with `sums`. Several at a time save most of
  // the loads and stores of those.
  template <int kRows>
  static HWY_INLINE void Take(RowBatch& batch, const Stored* weights,
                              int64_t first, int64_t columns,
                              Computed* HWY_RESTRICT sums) {
    const auto* const base = reinterpret_cast<const Stored*>(batch.base);
    std::array<const Stored*, kRows> rows;
    std::array<const Stored*, kRows> later_rows;
    std::array<Computed, kRows> factors;
    for (int n = 0; n < kRows; ++n) {
      rows[n] = base + batch.offsets[n];
      factors[n] = kCombine == Combine::kAddWeighted
                       ? Element::Load(weights[first + n])
                       : 1;
      // A row's ends are asked for early, since they also have to find the page
      // and start the hardware's own prefetch. What lies between follows in
      // step with the loads, because a burst of it would stall those.
      const Stored* const far = base + batch.offsets[n + batch.lookahead];
      __builtin_prefetch(far, /*rw=*/0, /*locality=*/2);
      __builtin_prefetch(far + columns - 1, /*rw=*/0, /*locality=*/2);
      later_rows[n] = base + batch.offsets[n + batch.lookahead / 4];
    }
    batch.offsets += kRows;
    const bool has_middle = columns * sizeof(Stored) > 128;
    ForEachVector<Element>(columns, [&](auto d, int64_t column) HWY_ATTR {
      auto sum = hn::LoadU(d, sums + column);
      for (int n = 0; n < kRows; ++n) {
        if (has_middle) __builtin_prefetch(later_rows[n] + column);
        const auto value = LoadWide<Element>(d, rows[n] + column);
        if constexpr (kCombine == Combine::kAdd) {
          sum = hn::Add(sum, value);
        } else if constexpr (kCombine == Combine::kAddWeighted) {
          sum = hn::Add(sum, hn::Mul(hn::Set(d, factors[n]), value));
        } else {
          sum = hn::IfThenElse(hn::Or(hn::Gt(value, sum), hn::IsNaN(value)),
                               value, sum);
        }
      }
      hn::StoreU(sum, d, sums + column);
    });
  }

  static HWY_INLINE void Finish(Computed* HWY_RESTRICT sums, int64_t columns,
                                int64_t divisor, std::byte* HWY_RESTRICT out) {
    ForEachVector<Element>(columns, [&](auto d, int64_t column) HWY_ATTR {
      auto sum = hn::LoadU(d, sums + column);
      if (divisor > 1)
        sum = hn::Div(sum, hn::Set(d, static_cast<Computed>(divisor)));
      std::array<Stored, hn::MaxLanes(decltype(d)())> narrow;
      if constexpr (std::is_same_v<Element, Float16> && narrow.size() > 1) {
        const hn::Rebind<hwy::float16_t, decltype(d)> half;
        hn::StoreU(hn::DemoteTo(half, sum), half,
                   reinterpret_cast<hwy::float16_t*>(narrow.data()));
      } else {
        std::array<Computed, narrow.size()> wide;
        hn::StoreU(sum, d, wide.data());
        for (size_t lane = 0; lane < hn::Lanes(d); ++lane)
          narrow[lane] = Element::Store(wide[lane]);
      }
      std::memcpy(out + column * sizeof(Stored), narrow.data(),
                  hn::Lanes(d) * sizeof(Stored));
    });
  }
};

template <typename Element>
void ReduceAs(const Reduction& job) {
  if (job.pooling.mode == BagMode::kMax) {
    Reducer<Element, Combine::kMax>::Run(job);
  } else if (job.pooling.weights) {
    Reducer<Element, Combine::kAddWeighted>::Run(job);
  } else {
    Reducer<Element, Combine::kAdd>::Run(job);
  }
}

void ReduceBags(DType dtype, const Reduction& job) {
  if (dtype == DType::kFloat16) ReduceAs<Float16>(job);
  if (dtype == DType::kBfloat16) ReduceAs<Bfloat16>(job);
  if (dtype == DType::kFloat32) ReduceAs<Plain<float, float>>(job);
  if (dtype == DType::kFloat64) ReduceAs<Plain<double, double>>(job);
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(ReduceBags);

void Reduce(DType dtype, const Reduction& reduction) {
  HWY_DYNAMIC_DISPATCH(ReduceBags)(dtype, reduction);
}

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
