#ifndef GATHERD_FILES_TENSOR_FOLDER_H_
#define GATHERD_FILES_TENSOR_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gatherd {

// The paths of a folder's tensor files and shard indexes, sorted. A model's
// folder in a Hugging Face cache stands for its current snapshot, and a cache
// for its only model. If there are no files, the error says what to pass.
absl::StatusOr<std::vector<std::string>> ListTensorFolder(
    const std::string& path);

}  // namespace gatherd

#endif  // GATHERD_FILES_TENSOR_FOLDER_H_
