// A file is the magic, a major and a minor version, the header's size (two
// bytes in version 1, then four), the header, and the elements.

#include "files/npy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "files/format.h"
#include "files/fortran_order.h"
#include "files/npy_header.h"

namespace gatherd {
namespace {

constexpr int64_t kVersionOffset = kNpyMagic.size();
constexpr int64_t kSizeOffset = kVersionOffset + 2;
constexpr int64_t kMaxNpyHeaderBytes = 1 << 20;
constexpr int64_t kNpyAlignment = 64;

// The bytes of the file that the header takes.
absl::StatusOr<Range> LocateHeader(const InputFile& file) {
  GATHERD_ASSIGN_OR_RETURN(const std::string version,
                           file.ReadHeader(kVersionOffset, 2));
  const int major = static_cast<uint8_t>(version[0]);
  const int minor = static_cast<uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        ".npy version ", major, ".", minor, " is not 1.0, 2.0 or 3.0"));
  }
  GATHERD_ASSIGN_OR_RETURN(const std::string field,
                           file.ReadHeader(kSizeOffset, major == 1 ? 2 : 4));
  uint32_t size = 0;
  std::memcpy(&size, field.data(), field.size());
  GATHERD_RETURN_IF_ERROR(CheckLimit("header bytes", size, kMaxNpyHeaderBytes));
  const int64_t begin = kSizeOffset + std::ssize(field);
  return Range{begin, begin + size};
}

template <int Width>
void ReverseEach(std::span<std::byte> bytes) {
  for (auto at = bytes.begin(); at != bytes.end(); at += Width)
    std::reverse(at, at + Width);
}

void SwapByteOrder(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const bool complex =
      dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const int64_t width = WidthOf(dtype) / (complex ? 2 : 1);
  if (width == 2) ReverseEach<2>(tensor.buffer.bytes());
  if (width == 4) ReverseEach<4>(tensor.buffer.bytes());
  if (width == 8) ReverseEach<8>(tensor.buffer.bytes());
}

}  // namespace

absl::StatusOr<FileEntry> ReadNpyEntry(const InputFile& file,
                                       std::string name) {
  GATHERD_ASSIGN_OR_RETURN(const Range place, LocateHeader(file));
  GATHERD_ASSIGN_OR_RETURN(const std::string text,
                           file.ReadHeader(place.begin, place.size()));
  const absl::StatusOr<NpyHeader> header = ParseNpyHeader(text);
  if (absl::IsUnimplemented(header.status())) {
    return FileEntry{.name = std::move(name),
                     .unsupported = std::string(header.status().message())};
  }
  GATHERD_RETURN_IF_ERROR(header.status());
  const auto& [dtype, shape] = header->type;
  GATHERD_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(dtype, shape));
  GATHERD_RETURN_IF_ERROR(file.CheckEndsWithData(place.end, size));
  const int64_t long_axes = Rank(shape) - std::ranges::count(shape, 1);
  return FileEntry{
      .name = std::move(name),
      .type = header->type,
      .bytes = {place.end, place.end + size},
      .fortran_order = header->fortran_order && size > 0 && long_axes > 1,
      .big_endian = header->big_endian && size > 0 && WidthOf(dtype) > 1};
}

absl::Status ReadElements(const InputFile& file, const FileEntry& entry,
                          const Tensor& tensor, const MemoryPool& pool) {
  GATHERD_RETURN_IF_ERROR(
      entry.fortran_order
          ? ReadFortranOrder(file, entry, tensor, pool)
          : file.Read(entry.chosen_offset(), tensor.buffer.bytes()));
  if (entry.big_endian) SwapByteOrder(tensor);
  return absl::OkStatus();
}

absl::StatusOr<std::string> NpyPreamble(const TensorType& type) {
  GATHERD_ASSIGN_OR_RETURN(std::string header, FormatNpyHeader(type));
  // Version 1.0 has room for any shape.
  while ((kSizeOffset + 2 + header.size() + 1) % kNpyAlignment != 0)
    header += ' ';
  header += '\n';
  const std::string version_and_size = {1, 0,
                                        static_cast<char>(header.size() % 256),
                                        static_cast<char>(header.size() / 256)};
  return absl::StrCat(kNpyMagic, version_and_size, header);
}

}  // namespace gatherd
