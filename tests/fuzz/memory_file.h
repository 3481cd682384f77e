// What the two file targets share.

#ifndef GATHERD_TESTS_FUZZ_MEMORY_FILE_H_
#define GATHERD_TESTS_FUZZ_MEMORY_FILE_H_

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "files/tensor_writer.h"
#include "tests/fuzz/target.h"
#include "tests/support/read_file.h"

namespace gatherd::fuzz {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents = "") {
    Require(write(fd_.get(), contents.data(), contents.size()) ==
            std::ssize(contents));
  }

  std::string path() const { return "/dev/fd/" + std::to_string(fd_.get()); }

  // Also checks what holds of any file: an error names it and has allocated
  // nothing, and a tensor has the size of its type.
  absl::StatusOr<std::vector<NamedTensor>> Read() const {
    const MemoryPool pool(int64_t{1} << 30);
    auto tensors = ReadTensorFile(path(), pool);
    if (!tensors.ok()) {
      Require(absl::StartsWith(tensors.status().message(), path() + ": "));
      Require(pool.bytes_allocated() == 0);
      return tensors;
    }
    for (const auto& [name, tensor, convention] : *tensors)
      Require(CheckPayloadSize(tensor.type, tensor.buffer.size()).ok());
    return tensors;
  }

  absl::Status Write(const NamedTensor& named, Format format) const {
    const NamedType type{named.name, named.tensor.type};
    TensorWriter writer(path(), format);
    GATHERD_RETURN_IF_ERROR(writer.Open());
    GATHERD_RETURN_IF_ERROR(writer.Start({&type, 1}, named.convention));
    GATHERD_RETURN_IF_ERROR(writer.Append(named.tensor.buffer.bytes()));
    return writer.Commit();
  }

 private:
  UniqueFd fd_{memfd_create("fuzz", MFD_CLOEXEC)};
};

// A mutation seldom keeps a file's sizes right. So a target also takes this
// part of its input as a header, and builds a file that fits it.
inline std::string Braced(const std::string& input) {
  const std::string rest =
      input.substr(std::min(input.find('{'), input.size()));
  return rest.substr(0, rest.rfind('}') + 1);
}

inline constexpr int64_t kMaxDataBytes = 16 << 10;

inline std::string Pattern(int64_t size) {
  std::string bytes(size, '\0');
  for (int n = 0; char& byte : bytes) byte = static_cast<char>(n++ % 251);
  return bytes;
}

inline std::string LittleEndian(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

inline std::string_view BytesOf(const Tensor& tensor) {
  return {tensor.values<char>().data(), tensor.values<char>().size()};
}

}  // namespace gatherd::fuzz

#endif  // GATHERD_TESTS_FUZZ_MEMORY_FILE_H_
