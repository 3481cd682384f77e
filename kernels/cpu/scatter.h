#ifndef GATHERD_KERNELS_CPU_SCATTER_H_
#define GATHERD_KERNELS_CPU_SCATTER_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/plan/scatter.h"

namespace gatherd::cpu {

// Applies a write to a tensor's bytes. Or, given the sectors that it touches,
// to a packed copy of those. Uses several cores if that pays, with the same
// result. Cannot fail.
void Apply(const Scatter& scatter, std::span<std::byte> bytes,
           std::span<const int64_t> sectors = {});

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_SCATTER_H_
