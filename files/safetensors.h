// Hugging Face's .safetensors files. Errors lack the path.

#ifndef GATHERD_FILES_SAFETENSORS_H_
#define GATHERD_FILES_SAFETENSORS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "files/file_entry.h"
#include "files/input_file.h"

namespace gatherd {

// Reads the header. The entries are in the order of their bytes.
absl::StatusOr<std::vector<FileEntry>> ReadSafetensorsEntries(
    const InputFile& file);

struct NamedType {
  std::string name;
  TensorType type;
};

// All the bytes before the data of `tensors`, which follow in that order, from
// a multiple of `alignment` on.
absl::StatusOr<std::string> SafetensorsPreamble(
    std::span<const NamedType> tensors, Convention convention,
    int64_t alignment = 8);

}  // namespace gatherd

#endif  // GATHERD_FILES_SAFETENSORS_H_
