// The ops of docs/semantics.md, one element at a time, and with no code from
// the planner. Errors have the right code and no message.

#ifndef GATHERD_TESTS_FUZZ_REFERENCE_H_
#define GATHERD_TESTS_FUZZ_REFERENCE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::reference {

inline constexpr int64_t kMaxElements = 12'000;
inline constexpr int64_t kZero = -1;

struct Array {
  TensorType type;
  // For each element, the number of the source's that it copies, or kZero.
  // Empty if there are more than kMaxElements.
  std::vector<int64_t> origins;
};

absl::StatusOr<Array> Index(const Array& input,
                            std::span<const BasicKeyItem<Tensor>> key,
                            Convention convention);

absl::StatusOr<Array> IndexSelect(const Array& input, int64_t dim,
                                  const Tensor& index, Convention convention);

absl::StatusOr<Array> Triangle(const Array& input, bool lower,
                               int64_t diagonal);

}  // namespace gatherd::reference

#endif  // GATHERD_TESTS_FUZZ_REFERENCE_H_
