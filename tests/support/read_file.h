#ifndef GATHERD_TESTS_SUPPORT_READ_FILE_H_
#define GATHERD_TESTS_SUPPORT_READ_FILE_H_

#include <string>
#include <vector>

#include "base/status.h"
#include "files/tensor_file.h"

namespace gatherd {

// All the tensors of a file.
inline absl::StatusOr<std::vector<NamedTensor>> ReadTensorFile(
    const std::string& path, const TensorAllocator& allocator) {
  GATHERD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path));
  return file.Read(file.entries(), allocator);
}

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_READ_FILE_H_
