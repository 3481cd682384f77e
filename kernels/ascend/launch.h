// Carries out one step with the vendor's two-phase operators.

#ifndef GATHERD_KERNELS_ASCEND_LAUNCH_H_
#define GATHERD_KERNELS_ASCEND_LAUNCH_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ascend/acl.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/lower.h"

namespace gatherd::ascend {

// A place in an allocation. Descriptors take the allocation and an offset.
struct Place {
  const Allocation* allocation = nullptr;
  int64_t offset = 0;  // In bytes.

  std::byte* address() const { return allocation->get() + offset; }
  Place operator+(int64_t bytes) const { return {allocation, offset + bytes}; }
};

struct Operands {
  int64_t width = 0;  // Of an element of the source and of the output.
  Place source;
  std::vector<Place> tables;
  Place output;
};

// On every path, it has synchronised and released all that it took.
absl::Status RunStep(Context& context, acl::Stream stream, const Step& step,
                     const Operands& operands);

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_LAUNCH_H_
