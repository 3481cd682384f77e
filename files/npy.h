// NumPy's .npy files.

#ifndef GATHERD_FILES_NPY_H_
#define GATHERD_FILES_NPY_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "files/file_entry.h"
#include "files/input_file.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// Reads the header, in any version, of a file whose Format is kNpy. Errors lack
// the path.
absl::StatusOr<FileEntry> ReadNpyEntry(const InputFile& file, std::string name);

// Fills `tensor` in C order and little-endian, which may borrow from `pool`.
absl::Status ReadElements(const InputFile& file, const FileEntry& entry,
                          const Tensor& tensor, const MemoryPool& pool);

// All the bytes before the data. Refuses bfloat16 and float8, which the format
// cannot name.
absl::StatusOr<std::string> NpyPreamble(const TensorType& type);

}  // namespace gatherd

#endif  // GATHERD_FILES_NPY_H_
