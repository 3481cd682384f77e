// Every op, and every chain of ops, is one masked gather:
//
//   out[i] = (every guard(i) <= 0) ? source[offset(i)] : 0
//
// where i is a position in the output. A Plan holds those formulas. It has been
// validated, so every offset lies inside the source and kernels check nothing.
// An embedding_bag is such a gather that feeds a reduction.

#ifndef GATHERD_KERNELS_PLAN_PLAN_H_
#define GATHERD_KERNELS_PLAN_PLAN_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/plan/mask.h"
#include "kernels/plan/table.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/op.h"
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

// Reduces consecutive rows of a gather, bag by bag. Padding has been left out.
//
// The output is float16, bfloat16, float32 or float64. All but the last are
// computed in float32 and rounded once, to even. Rows are taken in order, with
// no fused multiply-add, so that every device gives the same bits, but for a
// NaN's:
//
//   sum   ((+0 + w[0] * row[0]) + w[1] * row[1]) + ...
//   mean  the sum, divided by the number of rows
//   max   the first of the largest, or a NaN if there is one
//
// An empty bag gives zeros.
struct Pooling {
  // Bag b has the rows from start(b) to just before start(b + 1).
  int64_t start(int64_t bag) const {
    return reinterpret_cast<const int64_t*>(starts.data())[bag];
  }

  BagMode mode = BagMode::kSum;
  int64_t rows = 0;    // In all bags. No kernel gets a plan that has none.
  Buffer starts = {};  // One int64 for each bag, and then `rows`.
  // Only for a sum. At least one for each row, of the output's dtype.
  std::optional<Buffer> weights = std::nullopt;
};

struct Plan {
  TensorType type;  // Of the output.
  Formula offset;   // In elements.
  std::vector<Formula> guards = {};

  // Set for a plain x[mask], which has no lookups and no guards, and whose rows
  // are contiguous. The formula then sees, in place of i[0], the position of
  // the mask's true cell number i[0].
  std::optional<Mask> mask = std::nullopt;

  // Set for an embedding_bag, whose output is (bags, columns), and which has no
  // mask. The formulas then describe the rows that it reduces: see RowsOf.
  std::optional<Pooling> pooling = std::nullopt;

  // The plan that copies a tensor of this type, which has passed
  // CheckedByteSize.
  static Plan Identity(TensorType type);

  const Shape& shape() const { return type.shape; }
  int64_t size() const { return ElementCount(type.shape); }

  // Whether element n of the output is element n of the source.
  bool IsIdentity() const;
};

// The gather that a plan with a pooling reduces, cut down to `columns`. Its
// shape is (pooling.rows, columns.size()).
Plan RowsOf(const Plan& plan, Range columns);

// How many of the elements at the front of `range` a kernel gets from about
// `bytes` of the source: at least one. It reads a pooling's starts.
int64_t ElementsWithin(const Plan& plan, Range range, int64_t bytes);

// What a kernel reads beside the source: a mask's two buffers, or else the
// formulas' index tables, and after those a pooling's starts and its weights.
std::vector<Buffer> TablesOf(const Plan& plan);

// The sum of their sizes.
int64_t TableBytes(const Plan& plan);

// Points the plan at copies of TablesOf(plan), given in that order.
void SetTables(Plan& plan, std::span<const Buffer> tables);

// The rest are for plans without a pooling.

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
