#ifndef GATHERD_FILES_CHECKPOINT_H_
#define GATHERD_FILES_CHECKPOINT_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "files/file_entry.h"
#include "files/fingerprint.h"
#include "files/tensor_file.h"

namespace gatherd {

// The chosen tensors of some files, folders and shard indexes, as their headers
// describe them. It keeps no file open.
struct Checkpoint {
  struct File {
    // Fails if the header has changed.
    absl::StatusOr<TensorFile> Open() const;

    std::string path;
    std::vector<FileEntry> entries;  // At least one, and all are supported.
    Fingerprint header;
    std::vector<size_t> sources = {};  // Those of the paths that lead to it.
  };

  // A chosen tensor whose dtype gatherd lacks.
  struct Skipped {
    std::string path;
    std::string cause;
  };

  // Chooses the tensors that match any of `patterns`, or all if there are none.
  // Fails if two have one name, if a pattern matches nothing, or if a pattern
  // or a path asks only for tensors whose dtypes gatherd lacks.
  static absl::StatusOr<Checkpoint> Survey(
      std::span<const std::string> paths,
      std::span<const std::string> patterns);

  std::vector<File> files;                 // Sorted by path.
  std::map<std::string, Skipped> skipped;  // By name.
  std::vector<std::string> passed_over;    // See CheckpointLayout.
};

}  // namespace gatherd

#endif  // GATHERD_FILES_CHECKPOINT_H_
