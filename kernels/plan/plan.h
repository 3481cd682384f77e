// Every op, and every chain of ops, is one masked gather:
//
//   out[i] = (every guard(i) <= 0) ? source[offset(i)] : 0
//
// where i is a position in the output. A Plan holds those formulas. It has been
// validated, so every offset lies inside the source and kernels check nothing.

#ifndef GATHERD_KERNELS_PLAN_PLAN_H_
#define GATHERD_KERNELS_PLAN_PLAN_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/plan/mask.h"
#include "kernels/plan/table.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// constant + the sum over axes a of strides[a] * i[a]. An axis of extent 1 has
// stride 0, which keeps every product within the size of some tensor.
struct Affine {
  int64_t constant = 0;
  Dims strides;

  int64_t At(const Dims& position) const {
    int64_t value = constant;
    for (int axis = 0; axis < Rank(strides); ++axis)
      value += strides[axis] * position[axis];
    return value;
  }

  bool operator==(const Affine&) const = default;
};

// scale * table[position(i)]. Zero strides in `position` broadcast the table.
struct Lookup {
  Table table;
  Affine position;
  int64_t scale = 1;
};

// affine(i) + the sum of the lookups at i.
struct Formula {
  Affine affine;
  std::vector<Lookup> lookups = {};

  // Whether a lookup changes along `axis`.
  bool LooksUpAlong(int axis) const;
};

// Plans never have more; a longer chain of triangles is split instead.
inline constexpr int kMaxGuards = 8;

struct Plan {
  TensorType type;  // Of the output.
  Formula offset;   // In elements.
  std::vector<Formula> guards = {};

  // Set for a plain x[mask], which has no lookups and no guards, and whose rows
  // are contiguous. The formula then sees, in place of i[0], the position of
  // the mask's true cell number i[0].
  std::optional<Mask> mask = std::nullopt;

  // The plan that copies a tensor of this type, which has passed
  // CheckedByteSize.
  static Plan Identity(TensorType type);

  const Shape& shape() const { return type.shape; }
  int64_t size() const { return ElementCount(type.shape); }

  // Whether element n of the output is element n of the source.
  bool IsIdentity() const;
};

// The index tables and mask buffers that a kernel reads beside the source.
std::vector<Buffer> TablesOf(const Plan& plan);

// The sum of their sizes.
int64_t TableBytes(const Plan& plan);

// Points the plan at copies of TablesOf(plan), given in that order.
void SetTables(Plan& plan, std::span<const Buffer> tables);

// Returns a plan for the same bytes with as few axes as can be, and at least
// one.
Plan MergeAxes(Plan plan);

// Whether the last axis of a plan without a mask is contiguous in the source,
// and each guard cuts it at one point.
bool EndsInRun(const Plan& plan);

// Replaces the plan's mask by a lookup in `positions`, at `first` + i[0].
void ReplaceMask(Plan& plan, Buffer positions, int64_t first = 0);

// Removes an axis from the plan, leaving the slice at i[axis] = 0.
void RemoveAxis(Plan& plan, int axis);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_PLAN_H_
