#include "files/checkpoint_layout.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <ranges>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "files/tensor_file.h"
#include "files/tensor_folder.h"

namespace gatherd {
namespace {

// What Hugging Face's libraries add to a name, for the same weights in another
// form. Of "x" and "x.v2", nobody can tell which is wanted.
constexpr auto kVariants = std::to_array<absl::string_view>(
    {".fp16", ".bf16", ".fp32", ".fp8", ".float16", ".bfloat16", ".float32",
     ".ema", ".non_ema"});

// The parts of "model-00001-of-00002.safetensors".
struct ShardName {
  std::string before;  // "model"
  std::string number;  // "00001"
  std::string count;   // "00002"
  std::string after;   // ".safetensors"

  static std::optional<ShardName> Parse(const std::string& name) {
    constexpr const char* kDigits = "0123456789";
    const size_t of = name.rfind("-of-");
    if (of == std::string::npos || of == 0 || !name.ends_with(".safetensors"))
      return std::nullopt;
    const size_t dash = name.find_last_not_of(kDigits, of - 1);
    const size_t end = name.find_first_not_of(kDigits, of + 4);
    if (dash == std::string::npos || name[dash] != '-' || dash + 1 == of ||
        end == of + 4)
      return std::nullopt;
    return ShardName{name.substr(0, dash), name.substr(dash + 1, of - dash - 1),
                     name.substr(of + 4, end - of - 4), name.substr(end)};
  }

  std::string Sibling(int other) const {
    std::string digits = absl::StrCat(other);
    digits.insert(0, number.size() - std::min(number.size(), digits.size()),
                  '0');
    return absl::StrCat(before, "-", digits, "-of-", count, after);
  }
};

std::string FileNameOf(const std::string& path) {
  return std::filesystem::path(path).filename();
}

// What the files of one set of weights share, such as "model" or "model.fp16".
std::string WeightsNameOf(const std::string& path) {
  std::string name = FileNameOf(path);
  if (const auto shard = ShardName::Parse(name))
    name = shard->before + shard->after;
  if (ShardIndex::IsAt(name))
    absl::StrReplaceAll({{".index", ""}, {".json", ""}}, &name);
  return absl::StrReplaceAll(name, {{".safetensors", ""}});
}

absl::Status CheckShardExists(const std::string& shard,
                              const std::string& named_by) {
  std::error_code error;  // Opening it will tell.
  if (std::filesystem::exists(shard, error) || error) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat(shard, ": this shard is missing, though ", named_by,
                   " calls for it; fetch it, or pass the files that you want "
                   "one by one"));
}

// Without an index, the numbers tell. Some count from 0.
absl::Status CheckSiblingsExist(const std::string& path) {
  const auto shard = ShardName::Parse(FileNameOf(path));
  int count = 0;
  if (!shard || !absl::SimpleAtoi(shard->count, &count))
    return absl::OkStatus();
  const auto check = [&](int number) {
    return CheckShardExists(
        std::filesystem::path(path).replace_filename(shard->Sibling(number)),
        FileNameOf(path));
  };
  const int first = check(0).ok() ? 0 : 1;
  for (int n = 0; n < count; ++n) GATHERD_RETURN_IF_ERROR(check(first + n));
  return absl::OkStatus();
}

// The files of one set of weights.
struct Weights {
  std::vector<ShardIndex> indexes;
  std::vector<std::string> files;  // Those that no index names.

  // One of the paths.
  const std::string& example() const {
    return indexes.empty() ? files.front() : indexes.front().path;
  }

  absl::StatusOr<std::set<std::string>> TensorNames() const {
    if (!indexes.empty()) return indexes.front().names;
    std::set<std::string> names;
    for (const std::string& path : files) {
      GATHERD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path));
      for (const FileEntry& entry : file.entries()) names.insert(entry.name);
    }
    return names;
  }

  absl::Status AddTo(CheckpointLayout& layout) const {
    for (const ShardIndex& index : indexes) {
      for (const std::string& shard : std::views::keys(index.shards)) {
        GATHERD_RETURN_IF_ERROR(
            CheckShardExists(shard, FileNameOf(index.path)));
        layout.files.insert(shard);
      }
      layout.indexes.push_back(index);
    }
    if (indexes.empty()) GATHERD_RETURN_IF_ERROR(CheckSiblingsExist(example()));
    for (const std::string& file : files) {
      if (!indexes.empty() && ShardName::Parse(FileNameOf(file))) {
        layout.passed_over.push_back(file);
      } else {
        layout.files.insert(file);
      }
    }
    return absl::OkStatus();
  }
};

using WeightsByName = std::map<std::string, Weights>;

absl::StatusOr<WeightsByName> GroupWeights(
    const std::vector<std::string>& paths) {
  WeightsByName groups;
  std::set<std::string> indexed;
  for (const std::string& path : paths) {
    if (!ShardIndex::IsAt(path)) continue;
    GATHERD_ASSIGN_OR_RETURN(ShardIndex index, ShardIndex::Read(path));
    indexed.insert(path);
    indexed.insert_range(std::views::keys(index.shards));
    groups[WeightsNameOf(path)].indexes.push_back(std::move(index));
  }
  for (const std::string& path : paths) {
    if (!indexed.contains(path))
      groups[WeightsNameOf(path)].files.push_back(path);
  }
  return groups;
}

// Takes those variants of `name` out of `groups` that would clash with it, and
// returns a path of each.
absl::StatusOr<std::vector<std::string>> TakeVariants(const std::string& name,
                                                      WeightsByName& groups) {
  std::vector<std::string> taken;
  for (const absl::string_view suffix : kVariants) {
    const auto variant = groups.find(absl::StrCat(name, suffix));
    if (variant == groups.end()) continue;
    GATHERD_ASSIGN_OR_RETURN(const auto own, groups.at(name).TensorNames());
    GATHERD_ASSIGN_OR_RETURN(const auto other, variant->second.TensorNames());
    if (std::ranges::none_of(
            other, [&](const std::string& each) { return own.contains(each); }))
      continue;
    taken.push_back(variant->second.example());
    groups.erase(variant);
  }
  return taken;
}

}  // namespace

absl::StatusOr<CheckpointLayout> CheckpointLayout::Of(const std::string& path) {
  std::vector<std::string> paths = {path};
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    GATHERD_ASSIGN_OR_RETURN(paths, ListTensorFolder(path));
  } else if (!ShardIndex::IsAt(path)) {
    return CheckpointLayout{{path}};
  }
  GATHERD_ASSIGN_OR_RETURN(WeightsByName groups, GroupWeights(paths));
  CheckpointLayout layout;
  // A name sorts before its variants, so those are gone before their turn.
  for (const auto& [name, weights] : groups) {
    GATHERD_ASSIGN_OR_RETURN(const auto variants, TakeVariants(name, groups));
    const absl::Status status = weights.AddTo(layout);
    if (!status.ok() && !variants.empty())
      return WithNote(status, ", such as " + variants.front());
    GATHERD_RETURN_IF_ERROR(status);
    layout.passed_over.append_range(variants);
  }
  return layout;
}

}  // namespace gatherd
