// Tensor files of either format: .npy or .safetensors. Errors start with the
// path.

#ifndef GATHERD_FILES_TENSOR_FILE_H_
#define GATHERD_FILES_TENSOR_FILE_H_

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/file_entry.h"
#include "files/fingerprint.h"
#include "files/input_file.h"
#include "files/tensor_allocator.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

struct NamedTensor {
  std::string name;
  Tensor tensor;
  Convention convention = Convention::kNumpy;
};

// An open file, of which only the header has been read.
class TensorFile {
 public:
  // Tells the format by the content. A .npy's one tensor is named by the file's
  // stem.
  static absl::StatusOr<TensorFile> Open(const std::string& path);

  // In the order of their bytes.
  const std::vector<FileEntry>& entries() const { return entries_; }

  const InputFile& input() const& { return input_; }
  InputFile input() && { return std::move(input_); }

  // Returns copies of some of those, which no later change to the file reaches.
  absl::StatusOr<std::vector<NamedTensor>> Read(
      std::span<const FileEntry> entries,
      const TensorAllocator& allocator) const;

 private:
  TensorFile(std::string path, InputFile input, std::vector<FileEntry> entries)
      : path_(std::move(path)),
        input_(std::move(input)),
        entries_(std::move(entries)) {}

  std::string path_;
  InputFile input_;
  std::vector<FileEntry> entries_;
};

bool HasTensorSuffix(absl::string_view path);

// Fails if gatherd lacks the dtype of this entry of the file at `path`.
absl::Status CheckSupported(const std::string& path, const FileEntry& entry);

// Whether the file has the bytes that it had then. False if it cannot be read.
bool FileMatches(const std::string& path, const Fingerprint& fingerprint);

// Reads a file that must hold exactly one tensor.
absl::StatusOr<NamedTensor> ReadSoleTensor(const std::string& path,
                                           const TensorAllocator& allocator);

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_FILE_H_
