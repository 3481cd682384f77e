#ifndef GATHERD_FILES_TENSOR_WRITER_H_
#define GATHERD_FILES_TENSOR_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "files/format.h"
#include "files/output_file.h"
#include "files/safetensors.h"

namespace gatherd {

// Writes tensors, a piece at a time, to an OutputFile. A .npy file holds one
// tensor and no name. Errors start with the path.
class TensorWriter {
 public:
  TensorWriter(std::string path, Format format)
      : path_(std::move(path)), format_(format) {}

  // Comes first, and once. For a FIFO it waits for a reader.
  absl::Status Open();

  // Says what follows, and voids what came before. Refuses a dtype that the
  // format lacks.
  absl::Status Start(std::span<const NamedType> tensors, Convention convention);

  // The next bytes of those tensors, in their order.
  absl::Status Append(std::span<const std::byte> bytes);

  // Fails unless exactly their bytes have come.
  absl::Status Commit();

 private:
  absl::Status WritePreamble(std::span<const NamedType> tensors,
                             Convention convention);
  absl::Status WithPath(const absl::Status& status) const;

  std::string path_;
  Format format_;
  OutputFile file_;
  int64_t expected_bytes_ = 0;
  int64_t appended_bytes_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_WRITER_H_
