// A Hugging Face cache has hub/models--OWNER--NAME/snapshots/COMMIT/FILE, and
// beside the snapshots refs/main, which holds the current commit.

#include "files/tensor_folder.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/text_file.h"
#include "files/name_patterns.h"
#include "files/shard_index.h"
#include "files/tensor_file.h"

namespace gatherd {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// Sorted. Hidden ones are other programs' temporary files and metadata.
Names NamesIn(const fs::path& folder, std::error_code& error) {
  Names names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

// None, unless it is a folder that can be read.
Names NamesIn(const fs::path& folder) {
  std::error_code ignored;
  return NamesIn(folder, ignored);
}

Names NamesWhere(const Names& names, auto keep) {
  return std::ranges::to<Names>(std::views::filter(names, keep));
}

bool IsCheckpointFile(const std::string& name) {
  return HasTensorSuffix(name) || ShardIndex::IsAt(name);
}

bool IsCachedModel(const std::string& name) {
  return name.starts_with("models--");
}

// The ways further into a cache, if `folder` is part of one.
Names WaysIntoCache(const fs::path& folder, const Names& names) {
  if (std::ranges::any_of(NamesIn(folder / "hub"), IsCachedModel))
    return {"hub"};
  Names snapshots = NamesIn(folder / "snapshots");
  const bool is_model = std::ranges::contains(names, "blobs") ||
                        std::ranges::contains(names, "refs");
  if (snapshots.empty() || !is_model) return NamesWhere(names, IsCachedModel);
  std::string current = ReadTextFile(folder / "refs" / "main").value_or("");
  absl::StripAsciiWhitespace(&current);
  if (std::ranges::contains(snapshots, current)) snapshots = {current};
  for (std::string& snapshot : snapshots) snapshot.insert(0, "snapshots/");
  return snapshots;
}

// More likely a volume that is not mounted than a wish to serve nothing.
absl::Status NoFilesError(const fs::path& folder, const Names& names,
                          Names choices) {
  if (choices.empty()) {
    choices = NamesWhere(names, [&](const std::string& name) {
      return std::ranges::any_of(NamesIn(folder / name), IsCheckpointFile);
    });
  }
  const Names pickles = NamesWhere(names, [](const std::string& name) {
    return name.ends_with(".bin") || name.ends_with(".pt") ||
           name.ends_with(".pth");
  });
  std::string message =
      folder.native() + ": the folder has no .npy or .safetensors file";
  if (!choices.empty()) {
    absl::StrAppend(
        &message, "; pass one of the folders in it: ", ListSomeNames(choices));
  } else if (!pickles.empty()) {
    absl::StrAppend(&message, "; save ", ListSomeNames(pickles),
                    " with safetensors");
  }
  return absl::NotFoundError(message);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListTensorFolder(
    const std::string& path) {
  const fs::path folder = path;
  std::error_code error;
  const Names names = NamesIn(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), path);
  if (Names files = NamesWhere(names, IsCheckpointFile); !files.empty()) {
    for (std::string& file : files) file = folder / file;
    return files;
  }
  const Names ways = WaysIntoCache(folder, names);
  if (ways.size() == 1) return ListTensorFolder(folder / ways.front());
  return NoFilesError(folder, names, ways);
}

}  // namespace gatherd
