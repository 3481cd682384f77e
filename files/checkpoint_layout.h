#ifndef GATHERD_FILES_CHECKPOINT_LAYOUT_H_
#define GATHERD_FILES_CHECKPOINT_LAYOUT_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "files/shard_index.h"

namespace gatherd {

// The files that a path stands for.
struct CheckpointLayout {
  // `path` is a file, a shard index or a folder. Fails if a shard is missing.
  static absl::StatusOr<CheckpointLayout> Of(const std::string& path);

  std::set<std::string> files = {};
  std::vector<ShardIndex> indexes = {};
  // Variants of those, and shards that an index no longer names.
  std::vector<std::string> passed_over = {};
};

}  // namespace gatherd

#endif  // GATHERD_FILES_CHECKPOINT_LAYOUT_H_
