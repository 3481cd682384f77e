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

// Evaluates `count` elements along `axis`, from `position` on.
template <typename OutStep>
HWY_INLINE void EvaluateLine(const Formula& formula, const Dims& position,
                             int axis, int64_t count, int64_t* out,
                             OutStep out_step) {
  int64_t value = formula.affine.At(position);
  for (const Lookup& lookup : formula.lookups) {
    if (lookup.position.strides[axis] != 0) continue;
    value += lookup.scale * lookup.table[lookup.position.At(position)];
  }
  const int64_t stride = formula.affine.strides[axis];
  // Along a plain gather, the first lookup can write where the others add.
  bool written = stride != 0 || !formula.LooksUpAlong(axis);
  for (int64_t k = 0, next = value; written && k < count; ++k, next += stride)
    out[k * out_step] = next;

  for (const Lookup& lookup : formula.lookups) {
    const int64_t step = lookup.position.strides[axis];
    if (step == 0) continue;
    const auto add_to = [&](auto base) HWY_ATTR {
      lookup.table.Visit([&](const auto* entries) HWY_ATTR {
        const auto* in = entries + lookup.position.At(position);
        if (step == 1) {
          AddScaled(base, in, UnitStep(), lookup.scale, count, out, out_step);
        } else {
          AddScaled(base, in, step, lookup.scale, count, out, out_step);
        }
      });
    };
    if (std::exchange(written, true)) {
      add_to([=](int64_t k) { return out[k * out_step]; });
    } else {
      add_to([=](int64_t /*k*/) { return value; });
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

void EvaluateRange(const Formula& formula, const Shape& shape, int64_t first,
                   std::span<int64_t> values) {
  const int last = Rank(shape) - 1;
  Dims position = Unravel(first, shape);
  int64_t* out = values.data();
  for (int64_t left = std::ssize(values); left > 0;) {
    int64_t tile = 1;
    const int axis = LongAxis(shape, position, left, &tile);
    int64_t count = shape[axis] - position[axis];
    if (tile == 1) {
      count = std::min(count, left);
      EvaluateLine(formula, position, axis, count, out, UnitStep());
    } else {
      count = std::min(count, left / tile);
      Dims start = position;
      for (int64_t k = 0; k < tile; ++k, Advance(start, shape, last, 1)) {
        EvaluateLine(formula, start, axis, count, out + k, tile);
      }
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
