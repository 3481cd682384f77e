#include "proto/wire/field_reader.h"

#include <algorithm>

namespace gatherd::wire {

bool FieldReader::AtEnd() {
  for (; current_.empty() && !slices_.empty(); slices_ = slices_.subspan(1)) {
    slice_ = &slices_.front();
    current_ = std::as_bytes(std::span(slice_->begin(), slice_->size()));
  }
  return current_.empty();
}

std::optional<Field> FieldReader::Next() {
  const std::optional<uint64_t> tag = ReadVarint(32);
  if (!tag) return std::nullopt;
  // Protobuf drops a tag's excess bits too.
  Field field{static_cast<uint32_t>(*tag)};
  if (field.type() == kFixed64 || field.type() == kFixed32) {
    field.size = field.type() == kFixed64 ? 8 : 4;
    return field;
  }
  const bool is_varint = field.type() == kVarint;
  const std::optional<uint64_t> number = ReadVarint(is_varint ? 64 : 32);
  if (!number || (!is_varint && field.type() != kLengthDelimited))
    return std::nullopt;
  (is_varint ? field.value : field.size) = *number;
  return field;
}

bool FieldReader::Read(uint64_t size, absl::FunctionRef<void(Bytes)> take) {
  while (size > 0 && !AtEnd()) {
    const Bytes piece = Take(std::min<uint64_t>(size, current_.size()));
    take(piece);
    size -= piece.size();
  }
  return size == 0;
}

std::optional<Slices> FieldReader::ReadSlices(uint64_t size) {
  Slices parts;
  const bool whole = Read(size, [&](Bytes piece) {
    const size_t end = slice_->size() - current_.size();
    parts.push_back(slice_->sub(end - piece.size(), end));
  });
  if (!whole) return std::nullopt;
  return parts;
}

// Like protobuf, takes no more bytes than `bits` bits need.
std::optional<uint64_t> FieldReader::ReadVarint(int bits) {
  uint64_t value = 0;
  for (int shift = 0; shift < bits && !AtEnd(); shift += 7) {
    const auto byte = std::to_integer<uint64_t>(Take(1)[0]);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

FieldReader::Bytes FieldReader::Take(uint64_t size) {
  const Bytes taken = current_.first(size);
  current_ = current_.subspan(size);
  position_ += size;
  return taken;
}

}  // namespace gatherd::wire
