// A file is the header's size in eight bytes, the header, and the tensors.

#include "files/safetensors.h"

#include <cstdint>
#include <cstring>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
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

struct Contents : SafetensorsHeader {
  int64_t data_offset = 0;
};

absl::StatusOr<Contents> ReadContents(const InputFile& file) {
  GATHERD_ASSIGN_OR_RETURN(const std::string text, ReadHeader(file));
  GATHERD_ASSIGN_OR_RETURN(SafetensorsHeader header,
                           ParseSafetensorsHeader(text));
  const int64_t data_offset = kHeaderOffset + std::ssize(text);
  GATHERD_RETURN_IF_ERROR(file.CheckEndsWithData(
      data_offset,
      header.entries.empty() ? 0 : header.entries.back().bytes.end));
  return Contents{std::move(header), data_offset};
}

absl::StatusOr<std::vector<NamedTensor>> ReadTensors(
    const InputFile& file, Contents contents,
    const TensorAllocator& allocator) {
  // All are allocated first, so that a file past the budget is refused at once.
  std::vector<NamedTensor> tensors;
  for (auto& [name, type, bytes] : contents.entries) {
    absl::StatusOr<Tensor> tensor = allocator.Allocate(type);
    if (!tensor.ok())
      return WithContext(absl::StrCat("tensor ", Quote(name)), tensor.status());
    tensors.push_back(
        {std::move(name), *std::move(tensor),
         contents.from_torch ? Convention::kTorch : Convention::kNumpy});
  }
  for (const auto& [entry, named] :
       std::views::zip(contents.entries, tensors)) {
    GATHERD_RETURN_IF_ERROR(file.Read(contents.data_offset + entry.bytes.begin,
                                      named.tensor.buffer.bytes()));
  }
  GATHERD_RETURN_IF_ERROR(file.CheckUnchanged());
  return tensors;
}

}  // namespace

absl::StatusOr<std::vector<NamedTensor>> ReadSafetensors(
    const InputFile& file, const TensorAllocator& allocator,
    const ReadOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(Contents contents, ReadContents(file));
  if (options.exactly_one && contents.entries.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("it holds ", contents.entries.size(),
                     " tensors, but must hold exactly one"));
  }
  if (options.skip) {
    std::erase_if(contents.entries, [&](const SafetensorsEntry& entry) {
      return options.skip(entry.name);
    });
  }
  return ReadTensors(file, std::move(contents), allocator);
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
