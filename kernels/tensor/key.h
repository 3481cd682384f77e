// The vocabulary of indexing, which clients and the planner share.

#ifndef GATHERD_KERNELS_TENSOR_KEY_H_
#define GATHERD_KERNELS_TENSOR_KEY_H_

#include <cstdint>
#include <optional>
#include <variant>

namespace gatherd {

// Whose answer to give where NumPy and PyTorch differ. See docs/semantics.md.
enum class Convention : uint8_t {
  kNumpy,
  kTorch,
  kBoth,  // For a caller who has not chosen: an op fails where the two differ.
};

// Python's start:stop:step.
struct Slice {
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  std::optional<int64_t> step = std::nullopt;
};

// Python's None.
struct NewAxis {};

// Python's `...`.
struct Ellipsis {};

// One item of a key. An `Array` holds integer positions or a boolean mask.
template <typename Array>
using BasicKeyItem =
    std::variant<int64_t, Slice, NewAxis, Ellipsis, bool, Array>;

// Builds a visitor for std::visit from one lambda per alternative.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_KEY_H_
