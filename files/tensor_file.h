// Tensor files of either format: .npy or .safetensors. Errors start with the
// path.

#ifndef GATHERD_FILES_TENSOR_FILE_H_
#define GATHERD_FILES_TENSOR_FILE_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/fingerprint.h"
#include "files/tensor_allocator.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

struct NamedTensor {
  std::string name;
  Tensor tensor;
  // PyTorch's if the file says that it came from there.
  Convention convention = Convention::kNumpy;
};

struct ReadOptions {
  // Refuses a file of several tensors, or of none, before it reads any.
  bool exactly_one = false;
  // Refuses a file that is known to be open for writing. Reading one twice
  // cannot tell a writer that has finished from one that pauses half way.
  bool refuse_if_open_for_writing = false;
  Fingerprint* fingerprint = nullptr;  // If set, receives the file's.
  // A tensor for which this is true is neither allocated, read nor returned.
  std::function<bool(const std::string& name)> skip = nullptr;
};

bool HasTensorSuffix(absl::string_view path);

// Tells the format by the content. A .npy's one tensor is named by the file's
// stem. The tensors are copies, which no later change to the file can reach.
absl::StatusOr<std::vector<NamedTensor>> ReadTensorFile(
    const std::string& path, const TensorAllocator& allocator,
    const ReadOptions& options = {});

// Whether the file has the bytes that it had then. False if it cannot be read.
bool FileMatches(const std::string& path, const Fingerprint& fingerprint);

// Likewise, for a file that must hold exactly one tensor.
absl::StatusOr<NamedTensor> ReadSoleTensor(const std::string& path,
                                           const TensorAllocator& allocator);

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_FILE_H_
