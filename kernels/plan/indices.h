// Checks index values, before any kernel sees them.

#ifndef GATHERD_KERNELS_PLAN_INDICES_H_
#define GATHERD_KERNELS_PLAN_INDICES_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/plan/table.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// The axis that an index addresses.
struct IndexedAxis {
  int dim = 0;
  int64_t size = 0;
  bool wraps = true;  // Whether a negative index counts from the end.
  // Messages say key[n] if set, else `name`.
  std::optional<int> key_item = std::nullopt;
  const char* name = "index";
  const char* why_no_wrap =
      "negative indices do not wrap under PyTorch's convention";
};

// Remembers the shortest axis that one tensor's elements were found to lie in,
// so that a resident index is read once per op, not twice. Thread-safe.
class IndexBound {
 public:
  bool Within(int64_t size) const {
    return size_.load(std::memory_order_relaxed) <= static_cast<uint64_t>(size);
  }
  // A race may keep the longer of two axes, which is true as well.
  void Note(int64_t size) { size_.store(size, std::memory_order_relaxed); }
  void Forget() { size_.store(kUnknown, std::memory_order_relaxed); }

 private:
  static constexpr uint64_t kUnknown = std::numeric_limits<uint64_t>::max();

  std::atomic<uint64_t> size_ = kUnknown;
};

// Returns `index` as a position in [0, size), or OUT_OF_RANGE.
absl::StatusOr<int64_t> CheckIndex(int64_t index, const IndexedAxis& axis);

// Does the same for a tensor of any integer dtype, and names the first bad
// element. The table shares the tensor's buffer if it can. It is a copy if the
// dtype or a value must change, or if a client can still write to that buffer.
// `bound`, if there is one, belongs to `indices`.
absl::StatusOr<Table> CheckIndices(const Tensor& indices,
                                   const IndexedAxis& axis,
                                   const MemoryPool& pool,
                                   IndexBound* bound = nullptr);

// Element `n` of a tensor of any integer dtype. A uint64 keeps its bits.
int64_t IntegerAt(const Tensor& integers, int64_t n);

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_INDICES_H_
