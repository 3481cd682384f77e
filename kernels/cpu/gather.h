#ifndef GATHERD_KERNELS_CPU_GATHER_H_
#define GATHERD_KERNELS_CPU_GATHER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd::cpu {

// An output this large bypasses the cache. With its source, it would not fit.
inline constexpr int64_t kStreamingBytes = int64_t{10} << 20;

// Those of a source. On small ones, a scattered read takes about twice as long.
enum class Pages : uint8_t { kHuge, kSmall };

// For a plan without a pooling.
// Writes the elements in `range` of the plan's output to `out`, which needs no
// alignment, and touches no byte beside them. Uses every core if the range is
// large enough to repay that. Cannot fail.
void Gather(const Plan& plan, std::span<const std::byte> source, Range range,
            std::byte* out, Pages pages = Pages::kHuge);

// Measures the work in a plan that is not empty. A piece takes one core tens of
// microseconds.
int64_t CountPieces(const Plan& plan);

// Says how Gather would run all of a plan that is not empty.
std::string NameKernel(const Plan& plan);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_GATHER_H_
