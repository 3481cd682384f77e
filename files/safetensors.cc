// A file is the header's size in eight bytes, the header, and the tensors.

#include "files/safetensors.h"

#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "files/output_file.h"
#include "files/safetensors_header.h"

namespace gatherd {
namespace {

constexpr int64_t kHeaderOffset = sizeof(int64_t);
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kDataAlignment = 8;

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
  int64_t offset = contents.data_offset;
  for (const NamedTensor& named : tensors) {
    GATHERD_RETURN_IF_ERROR(file.Read(offset, named.tensor.buffer.bytes()));
    offset += named.tensor.buffer.size();
  }
  GATHERD_RETURN_IF_ERROR(file.CheckUnchanged());
  return tensors;
}

}  // namespace

absl::StatusOr<std::vector<NamedTensor>> ReadSafetensors(
    const InputFile& file, const TensorAllocator& allocator, bool exactly_one) {
  GATHERD_ASSIGN_OR_RETURN(Contents contents, ReadContents(file));
  if (exactly_one && contents.entries.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("it holds ", contents.entries.size(),
                     " tensors, but must hold exactly one"));
  }
  return ReadTensors(file, std::move(contents), allocator);
}

absl::Status WriteSafetensors(const std::string& path,
                              const NamedTensor& named) {
  const Tensor& tensor = named.tensor;
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(tensor.type, tensor.buffer.size()));
  GATHERD_ASSIGN_OR_RETURN(std::string header,
                           FormatSafetensorsHeader(named.name, tensor.type));
  while (header.size() % kDataAlignment != 0) header += ' ';
  const int64_t size = std::ssize(header);
  header.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  return WriteWholeFile(path, header, tensor.buffer.bytes());
}

}  // namespace gatherd
