#include "server/engine/loader.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iterator>
#include <map>
#include <system_error>
#include <thread>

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
  const int64_t limit = engine.limits.memory;
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes in the files and the resident tensors",
                 size + engine.store.totals().bytes,
                 limit - std::min<int64_t>(limit / 8, 256 << 20),
                 "--memory-limit, less a margin for requests"));
  for (int tries = 0; !claim.TryAdmit(size, /*may_wait=*/tries < 500); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Resident>> ReadFiles(
    const std::vector<std::string>& files, const Engine& engine, Device& device,
    Admission::Claim& claim) {
  const TensorAllocator allocator(
      engine.pool, device.sharing(),
      [&](int64_t bytes) { claim.MarkAllocated(bytes); });
  std::vector<Resident> residents;
  std::map<std::string, std::string> file_of;
  for (const std::string& file : files) {
    GATHERD_ASSIGN_OR_RETURN(const std::vector<NamedTensor> tensors,
                             ReadTensorFile(file, allocator));
    for (const NamedTensor& named : tensors) {
      absl::Status status = CheckTensor(named, engine.limits);
      if (const auto [first, fresh] = file_of.emplace(named.name, file); !fresh)
        status.Update(absl::InvalidArgumentError(
            first->second + " has a tensor of that name too"));
      const absl::StatusOr<Residency> residency =
          status.ok() ? device.Upload(named.tensor.buffer, Cancellation())
                      : status;
      if (!residency.ok())
        return WithContext(absl::StrCat(file, ": ", Quote(named.name)),
                           residency.status());
      const ResidentKey key{.text = named.name};
      residents.push_back({key, named.tensor, &device, *residency});
    }
  }
  return residents;
}

}  // namespace

absl::Status Loader::Load() {
  GATHERD_ASSIGN_OR_RETURN(
      Device* const device,
      engine_.devices.Find(device_, &engine_.devices.cpu()));
  if (paths_.empty()) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                           ListFiles(paths_));
  Admission::Claim claim(engine_.admission);
  GATHERD_RETURN_IF_ERROR(MakeRoom(files, engine_, claim));
  GATHERD_ASSIGN_OR_RETURN(std::vector<Resident> residents,
                           ReadFiles(files, engine_, *device, claim));
  GATHERD_ASSIGN_OR_RETURN(
      const std::vector<ResidentPtr> loaded,
      engine_.store.Commit(std::move(residents), /*lease=*/"", loaded_));
  loaded_.assign(loaded.begin(), loaded.end());
  Log(LogLevel::kInfo, "loaded",
      {{"files", std::ssize(files)}, {"tensors", std::ssize(loaded)}});
  return absl::OkStatus();
}

}  // namespace gatherd
