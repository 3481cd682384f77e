// A file is the header's size in eight bytes, the header, and the tensors.

#include "files/safetensors.h"

#include <cstdint>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "files/safetensors_header.h"

namespace gatherd {
namespace {

constexpr int64_t kHeaderOffset = sizeof(int64_t);
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

absl::StatusOr<std::string> ReadHeader(const InputFile& file) {
  GATHERD_ASSIGN_OR_RETURN(const std::string field,
                           file.ReadHeader(0, kHeaderOffset));
  uint32_t size = 0;  // FormatOf has seen that the upper half is zero.
  std::memcpy(&size, field.data(), sizeof size);
  GATHERD_RETURN_IF_ERROR(CheckLimit("header bytes", size, kMaxHeaderBytes));
  return file.ReadHeader(kHeaderOffset, size);
}

}  // namespace

absl::StatusOr<std::vector<FileEntry>> ReadSafetensorsEntries(
    const InputFile& file) {
  GATHERD_ASSIGN_OR_RETURN(const std::string text, ReadHeader(file));
  GATHERD_ASSIGN_OR_RETURN(SafetensorsHeader header,
                           ParseSafetensorsHeader(text));
  const int64_t data_offset = kHeaderOffset + std::ssize(text);
  GATHERD_RETURN_IF_ERROR(file.CheckEndsWithData(
      data_offset,
      header.entries.empty() ? 0 : header.entries.back().bytes.end));
  for (FileEntry& entry : header.entries) {
    entry.bytes.begin += data_offset;
    entry.bytes.end += data_offset;
    if (header.from_torch) entry.convention = Convention::kTorch;
  }
  return std::move(header.entries);
}

absl::StatusOr<std::string> SafetensorsPreamble(
    std::span<const NamedType> tensors, Convention convention,
    int64_t alignment) {
  SafetensorsHeader header{{}, /*from_torch=*/convention == Convention::kTorch};
  for (int64_t begin = 0; const auto& [name, type] : tensors) {
    header.entries.push_back({name, type, {begin, begin + type.byte_size()}});
    begin += type.byte_size();
  }
  GATHERD_ASSIGN_OR_RETURN(std::string text, FormatSafetensorsHeader(header));
  while ((kHeaderOffset + text.size()) % alignment != 0) text += ' ';
  const int64_t size = std::ssize(text);
  GATHERD_RETURN_IF_ERROR(CheckLimit("header bytes", size, kMaxHeaderBytes));
  text.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  return text;
}

}  // namespace gatherd
