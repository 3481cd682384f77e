#ifndef GATHERD_KERNELS_CPU_SHUFFLE_H_
#define GATHERD_KERNELS_CPU_SHUFFLE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/cells.h"
#include "kernels/cpu/pattern.h"
#include "kernels/cpu/stores.h"

namespace gatherd::cpu {

// Moves a batch of cells that follow `pattern`, less the first `skip` bytes of
// each. Reads more than it needs, but nothing outside `source`.
void ShuffleCells(std::span<const std::byte> source, const Pattern& pattern,
                  const CellBatch& batch, int64_t skip, Stores stores,
                  std::byte* out);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_SHUFFLE_H_
