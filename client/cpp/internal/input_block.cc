#include "client/cpp/internal/input_block.h"

#include <algorithm>
#include <cstring>
#include <future>

#include "absl/container/flat_hash_set.h"
#include "base/copy.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// Converts int64 to a narrower type. Gives up soon after a value does not fit.
template <typename Integer>
bool Narrow(const Buffer& indices, std::byte* __restrict to) {
  constexpr int64_t kStretch = 4096;
  constexpr int kBits = 8 * sizeof(Integer);
  const std::byte* __restrict const from = indices.data();
  const int64_t count = indices.size() / int64_t{sizeof(int64_t)};
  uint64_t spread = 0;
  for (int64_t first = 0; first < count; first += kStretch) {
    const int64_t end = std::min(first + kStretch, count);
    for (int64_t n = first; n < end; ++n) {
      uint64_t wide = 0;
      std::memcpy(&wide, from + n * sizeof(wide), sizeof(wide));
      const auto narrow = static_cast<Integer>(wide);
      std::memcpy(to + n * sizeof(narrow), &narrow, sizeof(narrow));
      spread |= wide + (uint64_t{1} << (kBits - 1));
    }
    if (spread >> kBits != 0) return false;
  }
  return true;
}

// One core cannot keep the memory busy.
void CopyOnTwoThreads(const Buffer& from, std::byte* to) {
  constexpr int64_t kSmallestHalf = 2 << 20;
  const int64_t half = from.size() / 2;
  if (half < kSmallestHalf) {
    CopyBytes(from.data(), from.size(), to);
    return;
  }
  const std::future<std::byte*> other =
      std::async(CopyBytes, from.data(), half, to);
  CopyBytes(from.data() + half, from.size() - half, to + half);
  other.wait();
}

// Those values whose dtype shows in a result.
absl::flat_hash_set<uint32_t> DataOf(const v1::RunRequest& request) {
  absl::flat_hash_set<uint32_t> data;
  for (const v1::Step& step : request.steps()) data.insert(step.data());
  for (const v1::Output& output : request.outputs())
    data.insert(output.value());
  for (const v1::Write& write : request.writes()) data.insert(write.values());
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
    if (std::ranges::contains(type->shape(), 0)) continue;  // It has no buffer.
    const bool narrows =
        narrow && type->dtype() == v1::DATA_TYPE_INT64 && !data.contains(n);
    inputs_.push_back({type, bytes, narrows});
    size_ += wire::SpaceInBlock(bytes++->size() / (narrows ? 2 : 1));
  }
}

InputBlock::~InputBlock() {
  request_.clear_input_block();
  for (const Input& input : inputs_) {
    if (input.narrows) input.type->set_dtype(v1::DATA_TYPE_INT64);
  }
}

bool InputBlock::Fill(uint64_t id, std::byte* memory) {
  // Each step widens an int16 index for itself, but all share an int32 one.
  const bool one_reader = request_.steps_size() + request_.writes_size() == 1;
  for (const Input& input : inputs_) {
    const Buffer& from = *input.bytes;
    int64_t written = from.size();
    if (!input.narrows) {
      CopyOnTwoThreads(from, memory);
    } else if (one_reader && Narrow<int16_t>(from, memory)) {
      input.type->set_dtype(v1::DATA_TYPE_INT16);
      written /= 4;
    } else if (Narrow<int32_t>(from, memory)) {
      input.type->set_dtype(v1::DATA_TYPE_INT32);
      written /= 2;
    } else {
      return false;
    }
    memory += wire::SpaceInBlock(written);
  }
  request_.set_input_block(id);
  return true;
}

}  // namespace gatherd::internal
