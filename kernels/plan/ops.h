// The ops, as docs/semantics.md defines them. Each validates its arguments
// against the shape of `input` and returns the plan that does both. All are
// pure: the same arguments give the same plan or the same error.

#ifndef GATHERD_KERNELS_PLAN_OPS_H_
#define GATHERD_KERNELS_PLAN_OPS_H_

#include <cstdint>
#include <span>

#include "kernels/plan/compose.h"
#include "kernels/plan/indices.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/op.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

using TensorKeyItem = BasicKeyItem<Tensor>;

// input[key]. A `bound` belongs to the key's only array.
Fused PlanIndex(const Plan& input, std::span<const TensorKeyItem> key,
                Convention convention, const MemoryPool& pool,
                IndexBound* bound = nullptr);

Fused PlanIndexSelect(const Plan& input, int64_t dim, const Tensor& index,
                      Convention convention, const MemoryPool& pool,
                      IndexBound* bound = nullptr);

// torch.gather, or under NumPy's convention np.take_along_axis.
Fused PlanGather(const Plan& input, int64_t dim, const Tensor& index,
                 Convention convention, const MemoryPool& pool,
                 IndexBound* bound = nullptr);

enum class Triangle : uint8_t { kLower, kUpper };

// tril or triu.
Fused PlanTriangle(const Plan& input, Triangle triangle, int64_t diagonal,
                   const MemoryPool& pool);

// A `bound` belongs to the indices. No op composes with the result, which has a
// pooling unless it is empty.
Fused PlanEmbeddingBag(const Plan& input, const BasicBags<Tensor>& bags,
                       const MemoryPool& pool, IndexBound* bound = nullptr);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_OPS_H_
