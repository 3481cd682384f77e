// aclnnEmbeddingBag: libopapi_nn.so, once part of libopapi.so. Its arguments
// follow the manual, and its order of adding the Atlas A2 kernel's source.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "tests/standins/ascend/descriptors.h"

namespace gatherd::standin::cann {
namespace {

constexpr int kFloat = 0;
constexpr int64_t kSumMode = 0;

// The order of a kernel's tensors. The weights may be left out.
enum Slot : uint8_t {
  kTable,
  kIds,
  kOffsets,
  kBagOfId,
  kBagSizes,
  kMaxIds,
  kWeights,
};

Tensor FloatArgument(const void* handle) {
  Tensor tensor = *Find<Tensor>(Kind::kTensor, handle);
  Require(tensor.dtype == kFloat, "only sums of float32 are modelled");
  return tensor;
}

struct SumBags {
  std::vector<Tensor> tensors;

  bool operator()(std::span<const std::byte* const> data,
                  std::byte* output) const {
    // Only a backward pass needs these outputs, so their values are garbage.
    for (const Slot slot : {kBagOfId, kBagSizes, kMaxIds}) {
      const size_t size = tensors[slot].size() * tensors[slot].width();
      Scribble({const_cast<std::byte*>(data[slot]), size});
    }
    const auto integer = [&](Slot slot, int64_t n) -> int64_t {
      return tensors[slot].dtype == kInt32
                 ? reinterpret_cast<const int32_t*>(data[slot])[n]
                 : reinterpret_cast<const int64_t*>(data[slot])[n];
    };
    const auto real = [&](Slot slot, int64_t n) {
      return reinterpret_cast<const float*>(data[slot])[n];
    };
    const int64_t bags = tensors[kOffsets].size();
    const int64_t ids = tensors[kIds].size();
    const int64_t columns = tensors[kTable].shape[1];
    auto* sums = reinterpret_cast<float*>(output);
    for (int64_t bag = 0, n = 0; bag < bags; ++bag, sums += columns) {
      const int64_t end = bag + 1 < bags ? integer(kOffsets, bag + 1) : ids;
      Require(integer(kOffsets, bag) == n && n <= end && end <= ids,
              "bad offsets");
      std::fill_n(sums, columns, 0);
      for (; n < end; ++n) {
        const int64_t id = integer(kIds, n);
        Require(id >= 0 && id < tensors[kTable].shape[0] &&
                    id <= std::numeric_limits<int32_t>::max(),
                "an index out of range");
        const float weight = data.size() > kWeights ? real(kWeights, n) : 1;
        for (int64_t column = 0; column < columns; ++column) {
          const volatile float unfused =
              weight * real(kTable, id * columns + column);
          sums[column] += unfused;
        }
      }
    }
    return true;
  }
};

bool HaveTheRightShapes(const std::vector<Tensor>& tensors,
                        const Tensor& output) {
  const Numbers ids = {tensors[kIds].size()};
  const Numbers bags = {tensors[kOffsets].size()};
  const auto is = [&](Slot slot, const Numbers& shape) {
    return slot >= tensors.size() || tensors[slot].shape == shape;
  };
  return tensors[kTable].rank() == 2 &&
         output.shape == Numbers{bags[0], tensors[kTable].shape[1]} &&
         is(kIds, ids) && is(kBagOfId, ids) && is(kWeights, ids) &&
         is(kOffsets, bags) && is(kBagSizes, bags) && is(kMaxIds, bags);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the vendor's names.
extern "C" {

int aclnnEmbeddingBagGetWorkspaceSize(
    const void* weight, const void* indices, const void* offsets,
    bool scale_grad_by_freq, int64_t mode, bool sparse,
    const void* per_sample_weights, bool include_last_offset,
    int64_t padding_idx, void* out, void* offset2bag, void* bag_size,
    void* max_indices, uint64_t* workspace_size, void** executor) {
  if (const int code = Enter(__func__, kInternalNull, {mode})) return code;
  Require(!scale_grad_by_freq && !sparse, "an option that must be false");
  Require(mode == kSumMode && !include_last_offset && padding_idx == -1,
          "only plain sums are modelled");
  if (weight == nullptr || out == nullptr) return Fail(kNullArgument);
  std::vector<Tensor> tensors = {FloatArgument(weight)};
  for (const void* handle : std::initializer_list<const void*>{
           indices, offsets, offset2bag, bag_size, max_indices}) {
    if (handle == nullptr) return Fail(kNullArgument);
    const int dtype =
        tensors.emplace_back(Argument(handle, DTypes::kBase)).dtype;
    if (dtype != kInt32 && dtype != kInt64) return Fail(kBadArgument);
  }
  if (per_sample_weights != nullptr)
    tensors.push_back(FloatArgument(per_sample_weights));
  const Tensor output = FloatArgument(out);
  if (!HaveTheRightShapes(tensors, output)) return Fail(kBadArgument);
  Require(tensors[kIds].size() > 0, "an empty tensor");
  return MakeExecutor(tensors, output, /*scratch=*/0, SumBags{tensors},
                      workspace_size, executor);
}

int aclnnEmbeddingBag(void* workspace, uint64_t size, void* executor,
                      void* stream) {
  return Launch(__func__, workspace, size, executor, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gatherd::standin::cann
