#include "proto/wire/payload.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/copy.h"

namespace gatherd::wire {

void Payload::Append(Buffer buffer) {
  if (buffer.size() == 0) return;
  size_ += buffer.size();
  remaining_ += buffer.size();
  buffers_.push_back(std::move(buffer));
}

Buffers Payload::Take(int64_t size) {
  Buffers parts;
  while (size > 0 && remaining_ > 0)
    size -= parts.emplace_back(Next(size)).size();
  return parts;
}

bool Payload::Fill(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > remaining_) return false;
  while (!bytes.empty()) {
    const Buffer part = Next(std::ssize(bytes));
    CopyBytes(bytes.data(), part.size(), part.data());
    bytes = bytes.subspan(part.size());
  }
  return true;
}

Buffer Payload::Next(int64_t size) {
  const Buffer& buffer = buffers_[current_];
  Buffer part = buffer.Part(offset_, std::min(size, buffer.size() - offset_));
  offset_ += part.size();
  remaining_ -= part.size();
  if (offset_ == buffer.size()) {
    buffers_[current_++] = {};
    offset_ = 0;
  }
  return part;
}

}  // namespace gatherd::wire
