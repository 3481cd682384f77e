// Plans that have a pooling, each with an answer that is computed one element
// at a time.

#ifndef GATHERD_TESTS_SUPPORT_RANDOM_BAGS_H_
#define GATHERD_TESTS_SUPPORT_RANDOM_BAGS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/tensor/dtype.h"
#include "kernels/tensor/op.h"
#include "tests/support/random_chain.h"

namespace gatherd {

// How the rows lie in the source.
enum class RowLayout : uint8_t {
  kPlain,    // A whole table.
  kSliced,   // Some neighbouring columns of a wider one, at any alignment.
  kPicked,   // Columns by a lookup, or backwards.
  kGuarded,  // Cut by a triangle, and by a guard with a lookup.
};

struct BagsRecipe {
  DType dtype = DType::kFloat32;
  BagMode mode = BagMode::kSum;
  bool weighted = false;
  RowLayout layout = RowLayout::kPlain;
  int64_t columns = 1;
  std::vector<int64_t> lengths = {};  // Of the bags. They are not all 0.
  bool finite = true;  // If not, the table has infinities and NaNs.
};

// Any 64 seeds in a row give every dtype, mode and layout together.
BagsRecipe RandomRecipe(uint64_t seed);

// The table has both zeros, subnormals, and numbers whose sums overflow
// float16.
RandomChain MakeBags(const BagsRecipe& recipe, uint64_t seed);

// Whether the elements have the same bits, except that any NaN is like another.
bool SameNumbers(DType dtype, std::span<const std::byte> a,
                 std::span<const std::byte> b);

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_RANDOM_BAGS_H_
