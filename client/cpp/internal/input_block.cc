#include "client/cpp/internal/input_block.h"

#include <algorithm>
#include <cstring>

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

bool IsOnlyAnIndex(const v1::RunRequest& request, uint32_t value) {
  return std::ranges::count(request.steps(), value, &v1::Step::data) == 0 &&
         std::ranges::count(request.outputs(), value, &v1::Output::value) == 0;
}

}  // namespace

InputBlock::InputBlock(v1::RunRequest& request, const wire::Payload& payload)
    : request_(request) {
  const Buffer* bytes = payload.buffers().data();
  for (int n = 0; n < request.inputs_size(); ++n) {
    if (!request.inputs(n).has_streamed()) continue;
    v1::TensorType* type = request.mutable_inputs(n)->mutable_streamed();
    if (std::ranges::count(type->shape(), 0) > 0)
      continue;  // It has no buffer.
    const bool narrows =
        type->dtype() == v1::DATA_TYPE_INT64 && IsOnlyAnIndex(request, n);
    inputs_.push_back({type, bytes, narrows, size_});
    size_ += wire::SpaceInBlock(bytes++->size() / (narrows ? 2 : 1));
  }
}

InputBlock::~InputBlock() {
  request_.clear_input_block();
  SetIndexType(v1::DATA_TYPE_INT64);
}

void InputBlock::Fill(uint64_t id, std::byte* memory) {
  for (const Input& input : inputs_) {
    const Buffer& from = *input.bytes;
    std::byte* const to = memory + input.offset;
    if (!input.narrows) {
      std::ranges::copy(from.bytes(), to);
    } else if (!Narrow(from.data(), from.size() / sizeof(int64_t), to)) {
      return;
    }
  }
  request_.set_input_block(id);
  SetIndexType(v1::DATA_TYPE_INT32);
}

void InputBlock::SetIndexType(v1::DataType dtype) const {
  for (const Input& input : inputs_) {
    if (input.narrows) input.type->set_dtype(dtype);
  }
}

}  // namespace gatherd::internal
