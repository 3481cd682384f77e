// Carries out one step with the vendor's two-phase operators.

#ifndef GATHERD_KERNELS_ASCEND_LAUNCH_H_
#define GATHERD_KERNELS_ASCEND_LAUNCH_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ascend/acl.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/lower.h"
#include "kernels/ascend/pool.h"

namespace gatherd::ascend {

// What kEmbeddingBag takes beside those of kIndexSelect.
struct BagOperands {
  std::byte* starts = nullptr;
  std::byte* weights = nullptr;  // May be null.

  // Room for the outputs that only a backward pass would read: an int64 for
  // each index, and twice one for each bag.
  std::byte* bag_of_index = nullptr;
  std::byte* bag_sizes = nullptr;
  std::byte* max_indices = nullptr;
};

// The device addresses of a step's tensors.
struct Operands {
  int64_t width = 0;  // Of an element of the input and of the output.
  std::byte* input = nullptr;
  std::vector<std::byte*> indices = {};
  BagOperands bags = {};
  std::byte* output = nullptr;
  std::span<std::byte> workspace;  // A larger one comes from the pool.
};

// On every path, it has synchronised and released all that it took.
absl::Status RunStep(Context& context, Pool& pool, acl::Stream stream,
                     const Step& step, const Operands& operands);

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_LAUNCH_H_
