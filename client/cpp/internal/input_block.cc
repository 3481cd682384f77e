#include "client/cpp/internal/input_block.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// Converts int64 to int32, and returns whether every value fitted.
bool Narrow(const std::byte* __restrict from, int64_t count,
            std::byte* __restrict to) {
  uint64_t spread = 0;
  for (int64_t n = 0; n < count; ++n) {
    uint64_t wide = 0;
    std::memcpy(&wide, from + n * sizeof(wide), sizeof(wide));
    const auto narrow = static_cast<uint32_t>(wide);
    std::memcpy(to + n * sizeof(narrow), &narrow, sizeof(narrow));
    spread |= wide + (uint64_t{1} << 31);
  }
  return spread >> 32 == 0;
}

// Those values whose dtype shows in a result.
absl::flat_hash_set<uint32_t> DataOf(const v1::RunRequest& request) {
  absl::flat_hash_set<uint32_t> data;
  for (const v1::Step& step : request.steps()) data.insert(step.data());
  for (const v1::Output& output : request.outputs())
    data.insert(output.value());
  return data;
}

}  // namespace

InputBlock::InputBlock(v1::RunRequest& request, const wire::Payload& payload,
                       bool narrow)
    : request_(request) {
  const absl::flat_hash_set<uint32_t> data = DataOf(request);
  const Buffer* bytes = payload.buffers().data();
  for (int n = 0; n < request.inputs_size(); ++n) {
    if (!request.inputs(n).has_streamed()) continue;
    v1::TensorType* type = request.mutable_inputs(n)->mutable_streamed();
    if (std::ranges::count(type->shape(), 0) > 0)
      continue;  // It has no buffer.
    const bool narrows =
        narrow && type->dtype() == v1::DATA_TYPE_INT64 && !data.contains(n);
    inputs_.push_back({type, bytes, narrows, size_});
    size_ += wire::SpaceInBlock(bytes++->size() / (narrows ? 2 : 1));
  }
}

InputBlock::~InputBlock() {
  request_.clear_input_block();
  SetIndexType(v1::DATA_TYPE_INT64);
}

bool InputBlock::Fill(uint64_t id, std::byte* memory) {
  for (const Input& input : inputs_) {
    const Buffer& from = *input.bytes;
    std::byte* const to = memory + input.offset;
    if (!input.narrows) {
      std::ranges::copy(from.bytes(), to);
    } else if (!Narrow(from.data(), from.size() / sizeof(int64_t), to)) {
      return false;
    }
  }
  request_.set_input_block(id);
  SetIndexType(v1::DATA_TYPE_INT32);
  return true;
}

void InputBlock::SetIndexType(v1::DataType dtype) const {
  for (const Input& input : inputs_) {
    if (input.narrows) input.type->set_dtype(dtype);
  }
}

}  // namespace gatherd::internal
