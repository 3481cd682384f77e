#ifndef GATHERD_KERNELS_CPU_ADD_H_
#define GATHERD_KERNELS_CPU_ADD_H_

#include <cstddef>
#include <cstdint>

#include "kernels/tensor/dtype.h"
#include "kernels/tensor/op.h"

namespace gatherd::cpu {

// Adds alpha times each element in `size` bytes at `from` to the one at `to`.
// Integers wrap. Halves are computed in float32, and rounded once, to even.
using AddFunction = void (*)(const std::byte* from, int64_t size,
                             const Alpha& alpha, std::byte* to);

// For any dtype but the float8 ones.
AddFunction ChooseAdd(DType dtype);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_ADD_H_
