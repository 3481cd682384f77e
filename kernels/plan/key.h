// The first half of `index`: checks a key against a shape, item by item.

#ifndef GATHERD_KERNELS_PLAN_KEY_H_
#define GATHERD_KERNELS_PLAN_KEY_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/plan/mask.h"
#include "kernels/plan/ops.h"

namespace gatherd {

// A key with its slices clamped, its integers checked, its masks counted and
// its ellipsis expanded. Only the values of integer arrays are still unchecked.
struct ResolvedKey {
  // An output axis that steps along an input axis, or a new axis.
  struct Walk {
    int64_t extent = 1;
    std::optional<int> axis = std::nullopt;
    int64_t step = 0;
  };

  // An integer array, a mask or a bool scalar.
  struct Array {
    int item = 0;  // Its place in the key.
    int axis = 0;  // The first input axis that it indexes.
    Shape shape;   // As it broadcasts: a mask has one element per true cell.
    // Points into the key; null for a bool scalar.
    const Tensor* tensor = nullptr;
    std::optional<Mask> mask = std::nullopt;
  };

  Dims origin;  // Per input axis: an integer, or where a slice starts.
  std::vector<Walk> walks;
  std::vector<Array> arrays;
  // How many walks come before the arrays' axes in the output.
  int arrays_at = 0;
};

absl::StatusOr<ResolvedKey> ResolveKey(const Shape& shape,
                                       std::span<const TensorKeyItem> key,
                                       Convention convention,
                                       const MemoryPool& pool);

// The refusal of Convention::kBoth. `difference` says what the two dispute.
absl::Status ConventionsDiffer(absl::string_view difference);

// PyTorch reads a uint8 index as a mask and NumPy as positions. Rather than
// give PyTorch's users a deprecated answer or a surprising one, refuse.
absl::Status RefuseTorchUint8(const Tensor& index, Convention convention);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_KEY_H_
