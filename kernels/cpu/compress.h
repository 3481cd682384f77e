#ifndef GATHERD_KERNELS_CPU_COMPRESS_H_
#define GATHERD_KERNELS_CPU_COMPRESS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/stores.h"
#include "kernels/plan/mask.h"
#include "kernels/tensor/shape.h"

namespace gatherd::cpu {

// Copies the elements in `span` of the source whose cell in `mask` is true.
// `width` is 1, 2, 4 or 8.
void Compress(const std::byte* source, const Mask& mask, Range span,
              int64_t width, Stores stores, std::byte* out);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_COMPRESS_H_
