#include "files/tensor_file.h"

#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "files/format.h"
#include "files/input_file.h"
#include "files/npy.h"
#include "files/safetensors.h"

namespace gatherd {
namespace {

absl::StatusOr<std::vector<NamedTensor>> OpenAndRead(
    const std::string& path, const TensorAllocator& allocator,
    const ReadOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (options.refuse_if_open_for_writing && file.has_writer()) {
    return absl::AbortedError(
        "a process has it open for writing, so it may be half written; close "
        "it first, or write a new file and rename that over it");
  }
  GATHERD_ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  std::vector<NamedTensor> tensors;
  if (format == Format::kSafetensors) {
    GATHERD_ASSIGN_OR_RETURN(tensors,
                             ReadSafetensors(file, allocator, options));
  } else if (std::string name = std::filesystem::path(path).stem();
             !options.skip || !options.skip(name)) {
    GATHERD_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(file, allocator));
    tensors.push_back({std::move(name), std::move(tensor)});
  }
  if (options.fingerprint != nullptr) *options.fingerprint = file.fingerprint();
  return tensors;
}

}  // namespace

bool HasTensorSuffix(absl::string_view path) {
  return absl::EndsWith(path, ".npy") || absl::EndsWith(path, ".safetensors");
}

absl::StatusOr<std::vector<NamedTensor>> ReadTensorFile(
    const std::string& path, const TensorAllocator& allocator,
    const ReadOptions& options) {
  auto tensors = OpenAndRead(path, allocator, options);
  if (!tensors.ok()) return WithContext(path, tensors.status());
  return tensors;
}

bool FileMatches(const std::string& path, const Fingerprint& fingerprint) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  return file.ok() && file->Matches(fingerprint).value_or(false);
}

absl::StatusOr<NamedTensor> ReadSoleTensor(const std::string& path,
                                           const TensorAllocator& allocator) {
  GATHERD_ASSIGN_OR_RETURN(
      std::vector<NamedTensor> tensors,
      ReadTensorFile(path, allocator, {.exactly_one = true}));
  return std::move(tensors.front());
}

}  // namespace gatherd
