// The .npy reader on any bytes, and against a naive conversion of the elements.

#include "files/npy.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "files/fortran_order.h"
#include "files/input_file.h"
#include "files/npy_header.h"
#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/target.h"

namespace gatherd::fuzz {
namespace {

std::string FromFortranOrder(const std::string& data, const TensorType& type) {
  const int64_t width = WidthOf(type.dtype);
  std::string result;
  for (int64_t n = 0; n < ElementCount(type.shape); ++n) {
    int64_t source = 0;
    int64_t rest = n;
    for (int axis = Rank(type.shape) - 1; axis >= 0; --axis) {
      source = source * type.shape[axis] + rest % type.shape[axis];
      rest /= type.shape[axis];
    }
    result.append(data, source * width, width);
  }
  return result;
}

std::string FromBigEndian(std::string data, DType dtype) {
  const int parts = absl::StartsWith(NameOf(dtype), "complex") ? 2 : 1;
  const int64_t width = WidthOf(dtype) / parts;
  for (auto at = data.begin(); at != data.end(); at += width)
    std::reverse(at, at + width);
  return data;
}

// The usual tile is larger than any file here.
void CheckSmallTiles(const std::string& data, const TensorType& type,
                     const std::string& expected) {
  const MemoryPool pool(1 << 20);
  const Tensor tensor = Tensor::Allocate(type, pool).value();
  const InputFile file = InputFile::Open(MemoryFile(data).path()).value();
  Require(
      ReadFortranOrder(file, {.name = ""}, tensor, pool, /*tile_bytes=*/1024)
          .ok());
  Require(BytesOf(tensor) == expected);
}

void CheckHeader(const std::string& text) {
  const absl::StatusOr<NpyHeader> header = ParseNpyHeader(text);
  if (!header.ok()) return;
  const TensorType& type = header->type;
  const absl::StatusOr<int64_t> size = CheckedByteSize(type.dtype, type.shape);
  if (!size.ok() || *size > kMaxDataBytes) return;

  const std::string data = Pattern(*size);
  std::string expected = data;
  if (header->fortran_order) {
    expected = FromFortranOrder(data, type);
    CheckSmallTiles(data, type, expected);
  }
  if (header->big_endian) expected = FromBigEndian(expected, type.dtype);

  const MemoryFile file(absl::StrCat("\x93NUMPY", LittleEndian(2, 2),
                                     LittleEndian(text.size(), 4), text, data));
  const Tensor tensor = file.Read().value().at(0).tensor;
  Require(tensor.type == type && BytesOf(tensor) == expected);

  const MemoryFile copy;
  Require(copy.Write({"", tensor}, Format::kNpy).ok());
  const Tensor again = copy.Read().value().at(0).tensor;
  Require(again.type == type && BytesOf(again) == expected);
}

}  // namespace
}  // namespace gatherd::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  gatherd::fuzz::MemoryFile(input).Read().IgnoreError();
  gatherd::fuzz::CheckHeader(gatherd::fuzz::Braced(input));
  return 0;
}
