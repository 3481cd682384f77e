#ifndef GATHERD_KERNELS_CPU_POOL_ROWS_H_
#define GATHERD_KERNELS_CPU_POOL_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "kernels/plan/plan.h"
#include "kernels/tensor/shape.h"

namespace gatherd::cpu {

// Changes `out`, which has `range` of the output of `rows`. Threads share it.
using AmendRows =
    std::function<void(const Plan& rows, Range range, std::byte* out)>;

// Gather's twin for a plan that has a pooling. If there is an `amend`, each row
// goes through it before it is reduced.
void PoolRows(const Plan& plan, std::span<const std::byte> source, Range range,
              std::byte* out, const AmendRows& amend = nullptr);

// As CountPieces and NameKernel do for Gather.
int64_t CountPoolingPieces(const Plan& plan);
std::string NamePoolingKernel(const Plan& plan);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_POOL_ROWS_H_
