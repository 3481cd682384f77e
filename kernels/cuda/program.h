// A plan in the form that kernels read.
//
// Kernels never unravel a number n into a position. Coordinate a of n is
// q[a] - extent[a] * q[a - 1], where q[a] is n divided by the size of one step
// along axis a. So any affine formula is a sum of multiples of quotients of n,
// which needs no array of coordinates, whatever the rank.
//
// `Index` is uint32_t or uint64_t. Sums wrap around, so only their final values
// have to fit.

#ifndef GATHERD_KERNELS_CUDA_PROGRAM_H_
#define GATHERD_KERNELS_CUDA_PROGRAM_H_

#include <array>
#include <cstdint>
#include <type_traits>

namespace gatherd::cuda {

// Divides any n whose top bit is clear: (high half of n * magic + n) >> shift.
template <typename Index>
struct Divisor {
  Index magic;
  uint32_t shift;

  // `value` is above 0, and its top bit is clear.
  static Divisor Of(Index value) {
    uint32_t shift = 0;
    while ((Index{1} << shift) < value) ++shift;
    const __uint128_t excess = (Index{1} << shift) - value;
    return {static_cast<Index>((excess << (8 * sizeof(Index))) / value + 1),
            shift};
  }
};

// factor * (n / divisor).
template <typename Index>
struct Term {
  Divisor<Index> divisor;
  Index factor;
};

// An Affine: the constant plus some of the program's terms.
template <typename Index>
struct Sum {
  Index constant;
  int terms_begin;
  int terms_end;
};

// A Lookup.
template <typename Index>
struct Read {
  const void* table;
  bool narrow;
  Sum<Index> position;
  Index scale;
};

// A Formula: the sum plus some of the program's reads.
template <typename Index>
struct Expression {
  Sum<Index> sum;
  int reads_begin;
  int reads_end;
  int slope;  // Along a row, in the row tier: -1, 0 or 1.
};

// What the column tier adds to a program.
template <typename Index>
struct Columns {
  Index count;
  Divisor<Index> divisor;
  Expression<Index> offset;  // From the row's, where n numbers the columns.
  Index group_rows;
  Index last_source_word;
};

inline constexpr int kProgramGuards = 8;
inline constexpr int kInlineTerms = 64;
inline constexpr int kInlineReads = 16;

// In the element tier n numbers the output's elements, and in the others its
// rows. In the row tier [begin, end) is in bytes, and in the others in
// elements.
template <typename IndexType, bool kInline>
struct Program {
  using Index = IndexType;
  template <typename T, int kCapacity>
  using List = std::conditional_t<kInline, std::array<T, kCapacity>, const T*>;

  Index begin;
  Index end;
  Index width;      // Of an element.
  Index row_bytes;  // That a source row gives.
  bool aligned;     // Whether rows are whole words of the source.
  Divisor<Index> row_divisor;
  Expression<Index> offset;
  Columns<Index> columns;
  int guard_count;
  std::array<Expression<Index>, kProgramGuards> guards;
  List<Term<Index>, kInlineTerms> terms;
  List<Read<Index>, kInlineReads> reads;
};

using NarrowProgram = Program<uint32_t, true>;
using WideProgram = Program<uint64_t, true>;
using SpilledProgram = Program<uint64_t, false>;

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_PROGRAM_H_
