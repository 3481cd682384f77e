#ifndef GATHERD_FILES_FORTRAN_ORDER_H_
#define GATHERD_FILES_FORTRAN_ORDER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "files/file_entry.h"
#include "files/input_file.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// Fills `tensor` with the chosen rows of an entry whose first axis varies
// fastest. Borrows at most `tile_bytes`, which must be 1 KiB or more, of
// `pool`.
absl::Status ReadFortranOrder(const InputFile& file, const FileEntry& entry,
                              const Tensor& tensor, const MemoryPool& pool,
                              int64_t tile_bytes = 4 << 20);

}  // namespace gatherd

#endif  // GATHERD_FILES_FORTRAN_ORDER_H_
