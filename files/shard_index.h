#ifndef GATHERD_FILES_SHARD_INDEX_H_
#define GATHERD_FILES_SHARD_INDEX_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/file_entry.h"

namespace gatherd {

// A model.safetensors.index.json, which says in which file each tensor is.
struct ShardIndex {
  // Also true of a variant's, such as model.safetensors.index.fp16.json.
  static bool IsAt(absl::string_view path);

  // Does not look for the shards. Errors start with the path.
  static absl::StatusOr<ShardIndex> Read(const std::string& path);

  // If `shard` is one of its own, removes the entries that belong to another,
  // and fails if any is lacking.
  absl::Status Apply(const std::string& shard,
                     std::vector<FileEntry>& entries) const;

  std::string path;
  std::set<std::string> names = {};
  std::map<std::string, std::set<std::string>> shards = {};  // Names by path.
};

}  // namespace gatherd

#endif  // GATHERD_FILES_SHARD_INDEX_H_
