// The list of ops, which the engine, Triton's models and gatherctl all follow.

#ifndef GATHERD_KERNELS_TENSOR_OP_H_
#define GATHERD_KERNELS_TENSOR_OP_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/dtype.h"

namespace gatherd {

enum class Op : uint8_t {
  kIndex,
  kIndexSelect,
  kGather,
  kTril,
  kTriu,
  kEmbeddingBag
};

// What an op takes beside its data.
enum class Arguments : uint8_t { kKey, kDimAndIndex, kDiagonal, kBags };

struct OpInfo {
  Op op;
  absl::string_view name;
  Arguments arguments;
  const char* summary;
};

// In the order of Op.
inline constexpr auto kOps = std::to_array<OpInfo>({
    {Op::kIndex, "index", Arguments::kKey, "Compute DATA[KEY]"},
    {Op::kIndexSelect, "index_select", Arguments::kDimAndIndex,
     "Pick positions along one axis"},
    {Op::kGather, "gather", Arguments::kDimAndIndex,
     "Pick a position along one axis for each element"},
    {Op::kTril, "tril", Arguments::kDiagonal, "Keep the lower triangle"},
    {Op::kTriu, "triu", Arguments::kDiagonal, "Keep the upper triangle"},
    {Op::kEmbeddingBag, "embedding_bag", Arguments::kBags,
     "Reduce each bag of a table's rows to one row"},
});

constexpr const OpInfo& InfoOf(Op op) { return kOps[static_cast<int>(op)]; }

// How embedding_bag reduces a bag's rows. The numbers are those of
// gatherd.v1.EmbeddingBag.Mode.
enum class BagMode : uint8_t { kSum = 1, kMean, kMax };

// In the order of BagMode.
inline constexpr auto kBagModeNames =
    std::to_array<absl::string_view>({"sum", "mean", "max"});

constexpr absl::string_view NameOf(BagMode mode) {
  return kBagModeNames[static_cast<int>(mode) - 1];
}

constexpr std::optional<BagMode> BagModeNamed(absl::string_view name) {
  for (const BagMode mode : {BagMode::kSum, BagMode::kMean, BagMode::kMax}) {
    if (NameOf(mode) == name) return mode;
  }
  return std::nullopt;
}

// Whether embedding_bag takes a table of that dtype.
constexpr bool CanPool(DType dtype) {
  return dtype >= DType::kFloat16 && dtype <= DType::kFloat64;
}

// The arguments of embedding_bag, under PyTorch's names. Each layer has its own
// kind of Array.
template <typename Array>
struct BasicBags {
  // The same, with `convert` applied to each array.
  auto Transform(auto convert) const
      -> BasicBags<decltype(convert(std::declval<const Array&>()))> {
    return {convert(indices),
            offsets.transform(convert),
            mode,
            per_sample_weights.transform(convert),
            include_last_offset,
            padding_idx};
  }

  Array indices;
  std::optional<Array> offsets = std::nullopt;
  BagMode mode = BagMode::kMean;
  std::optional<Array> per_sample_weights = std::nullopt;
  bool include_last_offset = false;
  std::optional<int64_t> padding_idx = std::nullopt;
};

// What a write multiplies its values by, before it adds them.
using Alpha = std::variant<int64_t, double>;

// "index, index_select, ... or triu", for messages.
inline std::string ListOps() {
  std::string list(kOps.front().name);
  for (size_t n = 1; n < kOps.size(); ++n)
    absl::StrAppend(&list, n + 1 < kOps.size() ? ", " : " or ", kOps[n].name);
  return list;
}

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_OP_H_
