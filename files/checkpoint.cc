#include "files/checkpoint.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "files/checkpoint_layout.h"
#include "files/name_patterns.h"

namespace gatherd {
namespace {

class Surveyor {
 public:
  explicit Surveyor(std::span<const std::string> patterns)
      : patterns_(patterns) {}

  absl::Status AddPath(const std::string& path, size_t source) {
    GATHERD_ASSIGN_OR_RETURN(const CheckpointLayout layout,
                             CheckpointLayout::Of(path));
    checkpoint_.passed_over.append_range(layout.passed_over);
    bool has_any = false;
    absl::Status first_skipped;
    for (const std::string& file : layout.files) {
      if (!files_.contains(file))
        GATHERD_RETURN_IF_ERROR(AddFile(file, layout.indexes, first_skipped));
      files_.at(file).sources.push_back(source);
      has_any |= !files_.at(file).entries.empty();
    }
    return has_any || !patterns_.empty() ? absl::OkStatus() : first_skipped;
  }

  absl::StatusOr<Checkpoint> Finish() && {
    for (const std::string& pattern : patterns_)
      GATHERD_RETURN_IF_ERROR(CheckPattern(pattern));
    for (Checkpoint::File& file : std::views::values(files_)) {
      if (file.entries.empty()) continue;
      GATHERD_RETURN_IF_ERROR(CheckNamesAreNew(file));
      checkpoint_.files.push_back(std::move(file));
    }
    return std::move(checkpoint_);
  }

 private:
  absl::Status AddFile(const std::string& path,
                       std::span<const ShardIndex> indexes,
                       absl::Status& first_skipped) {
    GATHERD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path));
    std::vector<FileEntry> entries = file.entries();
    for (const ShardIndex& index : indexes)
      GATHERD_RETURN_IF_ERROR(index.Apply(path, entries));
    std::vector<FileEntry> chosen;
    for (FileEntry& entry : entries) {
      all_names_.push_back(entry.name);
      if (!IsChosen(patterns_, entry.name)) continue;
      if (const absl::Status why = CheckSupported(path, entry); !why.ok()) {
        first_skipped.Update(why);
        checkpoint_.skipped[entry.name] = {path, entry.unsupported};
        continue;
      }
      chosen_names_.push_back(entry.name);
      chosen.push_back(std::move(entry));
    }
    files_[path] = {path, std::move(chosen), file.input().fingerprint()};
    return absl::OkStatus();
  }

  absl::Status CheckPattern(const std::string& pattern) const {
    if (CheckMatchesAny(pattern, chosen_names_).ok()) return absl::OkStatus();
    for (const auto& [name, skipped] : checkpoint_.skipped) {
      if (MatchesPattern(pattern, name))
        return CheckSupported(skipped.path,
                              {.name = name, .unsupported = skipped.cause});
    }
    return CheckMatchesAny(pattern, all_names_);
  }

  absl::Status CheckNamesAreNew(const Checkpoint::File& file) {
    for (const FileEntry& entry : file.entries) {
      const auto [first, is_new] = path_of_.emplace(entry.name, file.path);
      if (is_new) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(file.path, ": ", Quote(entry.name), ": ", first->second,
                       " has a tensor of that name too; pass only one of these "
                       "files"));
    }
    return absl::OkStatus();
  }

  std::span<const std::string> patterns_;
  std::map<std::string, Checkpoint::File> files_;  // By path.
  std::vector<std::string> all_names_;
  std::vector<std::string> chosen_names_;
  std::map<std::string, std::string> path_of_;
  Checkpoint checkpoint_;
};

}  // namespace

absl::StatusOr<TensorFile> Checkpoint::File::Open() const {
  absl::StatusOr<TensorFile> file = TensorFile::Open(path);
  if (file.ok() && file->input().fingerprint() != header)
    return WithContext(path, ChangedError());
  return file;
}

absl::StatusOr<Checkpoint> Checkpoint::Survey(
    std::span<const std::string> paths, std::span<const std::string> patterns) {
  Surveyor surveyor(patterns);
  for (size_t source = 0; source < paths.size(); ++source)
    GATHERD_RETURN_IF_ERROR(surveyor.AddPath(paths[source], source));
  return std::move(surveyor).Finish();
}

}  // namespace gatherd
