// Tensor files of either format: .npy or .safetensors. Errors start with the
// path.

#ifndef GATHERD_FILES_TENSOR_FILE_H_
#define GATHERD_FILES_TENSOR_FILE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/tensor_allocator.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

bool HasTensorSuffix(absl::string_view path);

// Tells the format by the content. A .npy's one tensor is named by the file's
// stem. The tensors are copies, which no later change to the file can reach.
absl::StatusOr<std::vector<NamedTensor>> ReadTensorFile(
    const std::string& path, const TensorAllocator& allocator);

// Likewise, for a file that must hold exactly one tensor.
absl::StatusOr<Tensor> ReadSoleTensor(const std::string& path,
                                      const TensorAllocator& allocator);

// Writes .safetensors if `path` ends so, and otherwise .npy, which keeps no
// name. Refuses a dtype that the format lacks. Never leaves a half-written
// file.
absl::Status WriteTensorFile(const std::string& path, const NamedTensor& named);

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_FILE_H_
