// The list of ops, which the engine, Triton's models and gatherctl all follow.

#ifndef GATHERD_KERNELS_TENSOR_OP_H_
#define GATHERD_KERNELS_TENSOR_OP_H_

#include <array>
#include <cstdint>
#include <string>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace gatherd {

enum class Op : uint8_t { kIndex, kIndexSelect, kGather, kTril, kTriu };

// What an op takes beside its data.
enum class Arguments : uint8_t { kKey, kDimAndIndex, kDiagonal };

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
});

constexpr const OpInfo& InfoOf(Op op) { return kOps[static_cast<int>(op)]; }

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
