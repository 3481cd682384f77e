#include "kernels/plan/evaluate.h"

#include <algorithm>
#include <iterator>
#include <type_traits>
#include <utility>

// Highway compiles the code below once per instruction set; the loops are
// written for the compiler to vectorise.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/plan/evaluate.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::HWY_NAMESPACE {
namespace {

// A step of 1 that the compiler can see.
using UnitStep = std::integral_constant<int64_t, 1>;

// Sets out[k] to base(k) + scale * in[k].
template <typename Entry, typename InStep, typename OutStep, typename Base>
HWY_INLINE void AddScaled(Base base, const Entry* HWY_RESTRICT in,
                          InStep in_step, int64_t scale, int64_t count,
                          int64_t* out, OutStep out_step) {
  for (int64_t k = 0; k < count; ++k)
    out[k * out_step] = base(k) + scale * in[k * in_step];
}

// Fetches the entries that later lines will read. The moves between two lines
// make the hardware lose track of the table.
template <typename Entry>
HWY_INLINE void FetchAhead(const Entry* entries, int64_t count) {
  constexpr int64_t kAhead = 1024;
  constexpr int64_t kLine = 64 / sizeof(Entry);
  for (int64_t k = 0; k < count; k += kLine)
    __builtin_prefetch(entries + kAhead + k, /*rw=*/0, /*locality=*/2);
}

// Evaluates `count` elements along `axis`, from `position` on.
template <typename OutStep>
HWY_INLINE void EvaluateLine(const Affine& affine,
                             std::span<const Lookup> lookups,
                             const Dims& position, int axis, int64_t count,
                             int64_t* out, OutStep out_step) {
  int64_t value = affine.At(position);
  bool written = true;  // The first lookup can write where the others add.
  for (const Lookup& lookup : lookups) {
    if (lookup.position.strides[axis] != 0) {
      written = false;
    } else {
      value += lookup.scale * lookup.table[lookup.position.At(position)];
    }
  }
  const int64_t stride = affine.strides[axis];
  for (int64_t k = 0, next = value; written && k < count; ++k, next += stride)
    out[k * out_step] = next;

  for (const Lookup& lookup : lookups) {
    const int64_t step = lookup.position.strides[axis];
    if (step == 0) continue;
    const auto add_to = [&](auto base) HWY_ATTR {
      lookup.table.Visit([&](const auto* entries) HWY_ATTR {
        const auto* in = entries + lookup.position.At(position);
        if (step == 1) {
          FetchAhead(in, count);
          AddScaled(base, in, UnitStep(), lookup.scale, count, out, out_step);
        } else {
          AddScaled(base, in, step, lookup.scale, count, out, out_step);
        }
      });
    };
    if (std::exchange(written, true)) {
      add_to([=](int64_t k) { return out[k * out_step]; });
    } else {
      add_to([=](int64_t k) { return value + k * stride; });
    }
  }
}

void Advance(Dims& position, const Shape& shape, int axis, int64_t count) {
  position[axis] += count;
  for (; axis > 0 && position[axis] == shape[axis]; --axis) {
    position[axis] = 0;
    ++position[axis - 1];
  }
}

// Finds the axis to walk along from `position` when the last one is too short
// to repay the set-up of a line. A step along the result spans `*tile`
// elements.
int LongAxis(const Shape& shape, const Dims& position, int64_t left,
             int64_t* tile) {
  constexpr int64_t kLongLine = 16;
  int axis = Rank(shape) - 1;
  *tile = 1;
  while (axis > 0 && position[axis] == 0 && shape[axis] < kLongLine &&
         *tile * shape[axis] * kLongLine <= left) {
    *tile *= shape[axis--];
  }
  return axis;
}

// Whether the lookup reads consecutive entries over the axes from `first` on.
bool ReadsInOrder(const Lookup& lookup, const Shape& shape, int first) {
  int64_t stride = 1;
  for (int axis = Rank(shape) - 1; axis >= first; stride *= shape[axis--]) {
    if (lookup.position.strides[axis] != stride) return false;
  }
  return true;
}

// Evaluates `count` steps along `axis`, of `tile` elements each.
void EvaluateTiles(const Formula& formula, const Shape& shape,
                   const Dims& position, int axis, int64_t count, int64_t tile,
                   int64_t* out) {
  // A table that is shaped like the result needs no lines, however short.
  const std::span<const Lookup> all = formula.lookups;
  const bool flat = !all.empty() && ReadsInOrder(all.back(), shape, axis);
  const std::span<const Lookup> by_line =
      all.first(all.size() - (flat ? 1 : 0));
  Dims start = position;
  for (int64_t k = 0; k < tile; ++k, Advance(start, shape, Rank(shape) - 1, 1))
    EvaluateLine(formula.affine, by_line, start, axis, count, out + k, tile);
  if (!flat) return;
  const Lookup& lookup = all.back();
  lookup.table.Visit([&](const auto* entries) HWY_ATTR {
    const auto* in = entries + lookup.position.At(position);
    FetchAhead(in, count * tile);
    AddScaled([=](int64_t k) { return out[k]; }, in, UnitStep(), lookup.scale,
              count * tile, out, UnitStep());
  });
}

void EvaluateRange(const Formula& formula, const Shape& shape, int64_t first,
                   std::span<int64_t> values) {
  Dims position = Unravel(first, shape);
  int64_t* out = values.data();
  for (int64_t left = std::ssize(values); left > 0;) {
    int64_t tile = 1;
    const int axis = LongAxis(shape, position, left, &tile);
    int64_t count = shape[axis] - position[axis];
    if (tile == 1) {
      count = std::min(count, left);
      EvaluateLine(formula.affine, formula.lookups, position, axis, count, out,
                   UnitStep());
    } else {
      count = std::min(count, left / tile);
      EvaluateTiles(formula, shape, position, axis, count, tile, out);
    }
    Advance(position, shape, axis, count);
    out += count * tile;
    left -= count * tile;
  }
}

}  // namespace
}  // namespace gatherd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd {

HWY_EXPORT(EvaluateRange);

void Evaluate(const Formula& formula, const Shape& shape, int64_t first,
              std::span<int64_t> values) {
  HWY_DYNAMIC_DISPATCH(EvaluateRange)(formula, shape, first, values);
}

}  // namespace gatherd
#endif  // HWY_ONCE
