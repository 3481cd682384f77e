#include "files/shard_index.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text_file.h"
#include "nlohmann/json.hpp"

namespace gatherd {
namespace {

constexpr size_t kMaxIndexMebibytes = 100;

// This goes by the name, since a cache's files are links that lead elsewhere.
bool StaysInFolder(const std::filesystem::path& file) {
  return file.is_relative() && file.has_filename() &&
         !file.native().contains('\0') && !std::ranges::contains(file, "..");
}

}  // namespace

bool ShardIndex::IsAt(absl::string_view path) {
  const std::string name = std::filesystem::path(std::string(path)).filename();
  return name.contains(".safetensors.index.") && name.ends_with(".json");
}

absl::StatusOr<ShardIndex> ShardIndex::Read(const std::string& path) {
  const auto error = [&](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", cause...));
  };
  GATHERD_ASSIGN_OR_RETURN(const std::string text,
                           ReadTextFile(path, kMaxIndexMebibytes));
  const auto json =
      nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return error("it is not valid JSON");
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty())
    return error("it has no weight_map from tensors to files");

  ShardIndex index{path};
  const auto folder = std::filesystem::path(path).parent_path();
  for (const auto& [name, value] : map->items()) {
    const std::filesystem::path file =
        value.is_string() ? value.get<std::string>() : "";
    if (!StaysInFolder(file))
      return error("the shard of ", Quote(name), " is no file in its folder");
    index.names.insert(name);
    index.shards[folder / file.lexically_normal()].insert(name);
  }
  return index;
}

absl::Status ShardIndex::Apply(const std::string& shard,
                               std::vector<FileEntry>& entries) const {
  const auto own = shards.find(shard);
  if (own == shards.end()) return absl::OkStatus();
  std::erase_if(entries, [&](const FileEntry& entry) {
    return names.contains(entry.name) && !own->second.contains(entry.name);
  });
  std::set<std::string> lacking = own->second;
  for (const FileEntry& entry : entries) lacking.erase(entry.name);
  if (lacking.empty()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(shard, ": it lacks tensor ",
                                          Quote(*lacking.begin()), ", which ",
                                          path, " says that it has"));
}

}  // namespace gatherd
