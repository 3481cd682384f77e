#include "server/engine/loader.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <map>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/utf8.h"
#include "files/tensor_file.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<std::string>> ListFiles(
    const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      files.push_back(path);
      continue;
    }
    const size_t before = files.size();
    for (fs::directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
      const fs::path& file = entry->path();
      // Hidden ones are other programs' temporary files and metadata.
      if (file.filename().string().starts_with('.')) continue;
      if (HasTensorSuffix(file.native())) files.push_back(file);
    }
    if (error) return absl::ErrnoToStatus(error.value(), path);
    // More likely a volume that is not mounted than a wish to serve nothing.
    if (files.size() == before)
      return absl::NotFoundError(
          path + ": the folder has no .npy or .safetensors file");
  }
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

absl::Status CheckTensor(const NamedTensor& named, const Limits& limits) {
  if (named.name.empty())
    return absl::InvalidArgumentError("a name must not be empty");
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a name", named.name));
  GATHERD_RETURN_IF_ERROR(limits.CheckName(named.name));
  return limits.CheckRank(Rank(named.tensor.shape()));
}

// Requests must find memory while the files are read, and after.
absl::Status MakeRoom(const std::vector<std::string>& files,
                      const Engine& engine, Admission::Claim& claim) {
  int64_t size = 0;
  for (const std::string& file : files) {
    std::error_code error;  // Reading it will tell.
    const uintmax_t bytes = fs::file_size(file, error);
    if (!error) size += static_cast<int64_t>(bytes);
  }
  // Stored tensors may hide that much of the files. If not, reading will tell.
  for (const ResidentPtr& resident : engine.store.List()) {
    if (engine.committer.has_folder() && !resident->from_file)
      size -= std::min(size, resident->data.size());
  }
  if (size == 0) return absl::OkStatus();
  const int64_t limit = engine.limits.memory;
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes in the files and the resident tensors",
                 size + engine.store.totals().bytes,
                 limit - std::min<int64_t>(limit / 8, 256 << 20),
                 "--memory-limit, less a margin for requests"));
  // After that wait, reading the files may still succeed.
  if (!claim.TryAdmit(size))
    BlockOn(claim.Wait(size, /*held=*/0, std::chrono::seconds(5), {}))
        .IgnoreError();
  return absl::OkStatus();
}

}  // namespace

absl::Status Loader::Load() {
  GATHERD_ASSIGN_OR_RETURN(
      Device* const device,
      engine_.devices.Find(device_, &engine_.devices.cpu()));
  if (paths_.empty()) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(std::vector<std::string> paths, ListFiles(paths_));
  Files files;
  std::vector<std::string> outdated;
  for (const auto& [path, file] : loaded_) {
    if (std::ranges::binary_search(paths, path) && IsCurrent(path, file)) {
      files.emplace(path, file);
    } else {
      std::ranges::copy(file.names, std::back_inserter(outdated));
    }
  }
  const int64_t unchanged = std::erase_if(
      paths, [&](const std::string& path) { return files.contains(path); });

  Admission::Claim claim(engine_.admission);
  if (!paths.empty()) GATHERD_RETURN_IF_ERROR(MakeRoom(paths, engine_, claim));
  Change change{.update = {.outdated = std::move(outdated)}};
  GATHERD_ASSIGN_OR_RETURN(change.update.stored,
                           Read(paths, *device, claim, files));
  GATHERD_ASSIGN_OR_RETURN(
      const Receipt committed,
      BlockOn(engine_.committer.Commit(std::move(change), {})));
  loaded_ = std::move(files);
  for (const ResidentPtr& removed : committed.removed) {
    if (removed->from_file) continue;
    Log(LogLevel::kWarn, "a changed file replaced a client's put",
        {{"tensor", removed->key.text}});
  }
  Log(LogLevel::kInfo, "loaded",
      {{"files", std::ssize(paths)},
       {"tensors", std::ssize(committed.stored)},
       {"unchanged_files", unchanged}});
  return absl::OkStatus();
}

bool Loader::IsStored(const std::string& name) const {
  const ResidentKey key{.text = name};
  const auto found = engine_.store.Find({&key, 1});
  return engine_.committer.has_folder() && found.ok() &&
         !found->front()->from_file;
}

bool Loader::IsCurrent(const std::string& path, const File& file) const {
  // Once a stored tensor is dropped, the file's takes its place.
  const auto is_served = [&](const std::string& name) {
    const ResidentKey key{.text = name};
    return engine_.store.Find({&key, 1}).ok();
  };
  return (!engine_.committer.has_folder() ||
          std::ranges::all_of(file.names, is_served)) &&
         FileMatches(path, file.fingerprint);
}

absl::StatusOr<std::vector<Resident>> Loader::Read(
    const std::vector<std::string>& paths, Device& device,
    Admission::Claim& claim, Files& files) const {
  const TensorAllocator allocator(
      engine_.pool, device.sharing(),
      [&](int64_t bytes) { claim.MarkAllocated(bytes); });
  std::map<std::string, std::string> path_of;
  for (const auto& [path, file] : files) {
    for (const std::string& name : file.names) path_of[name] = path;
  }
  std::vector<Resident> residents;
  for (const std::string& path : paths) {
    File& file = files[path];
    // At start-up there is no older version to go on serving instead.
    ReadOptions options{.refuse_if_open_for_writing = !loaded_.empty(),
                        .fingerprint = &file.fingerprint};
    options.skip = [&](const std::string& name) {
      if (!IsStored(name)) return false;
      Log(LogLevel::kWarn,
          "a stored tensor wins over the file's, until it is dropped",
          {{"tensor", name}, {"file", path}});
      file.names.push_back(name);
      return true;
    };
    GATHERD_ASSIGN_OR_RETURN(const std::vector<NamedTensor> tensors,
                             ReadTensorFile(path, allocator, options));
    for (const NamedTensor& named : tensors) {
      absl::Status status = CheckTensor(named, engine_.limits);
      if (const auto [first, fresh] = path_of.emplace(named.name, path); !fresh)
        status.Update(absl::InvalidArgumentError(
            first->second + " has a tensor of that name too"));
      const Snapshot data = Storage::Create(named.tensor.buffer, device);
      if (status.ok()) status = BlockOn(device.Upload(data, {}));
      if (!status.ok())
        return WithContext(absl::StrCat(path, ": ", Quote(named.name)), status);
      const ResidentKey key{.text = named.name};
      residents.push_back({key, named.tensor.type, &device, data,
                           named.convention, /*from_file=*/true});
      file.names.push_back(named.name);
    }
  }
  return residents;
}

}  // namespace gatherd
