#ifndef GATHERD_FILES_FILE_ENTRY_H_
#define GATHERD_FILES_FILE_ENTRY_H_

#include <string>

#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// What a file's header says of one tensor.
struct FileEntry {
  std::string name;
  TensorType type = {};
  Range bytes = {};
  // If gatherd lacks its dtype, says so. `type` then means nothing.
  std::string unsupported = {};
  // PyTorch's if the file says that it came from there.
  Convention convention = Convention::kNumpy;
  // These are set only where they make a difference to the bytes.
  bool fortran_order = false;
  bool big_endian = false;
};

}  // namespace gatherd

#endif  // GATHERD_FILES_FILE_ENTRY_H_
