#include "server/engine/loader.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/devices/sharded_tensor.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

std::vector<std::string> TensorNamesIn(const Checkpoint::File& file) {
  return std::ranges::to<std::vector>(
      std::views::transform(file.entries, &FileEntry::name));
}

absl::Status CheckEntry(const FileEntry& entry, const Limits& limits) {
  if (entry.name.empty())
    return absl::InvalidArgumentError("a name must not be empty");
  GATHERD_RETURN_IF_ERROR(CheckUtf8("a name", entry.name));
  GATHERD_RETURN_IF_ERROR(limits.CheckName(entry.name));
  return limits.CheckRank(Rank(entry.type.shape));
}

absl::Status CheckMappable(const FileEntry& entry) {
  if (!entry.fortran_order && !entry.big_endian) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "--map cannot serve it in place, since it is ",
      entry.fortran_order ? "in Fortran order" : "big-endian",
      "; use --load, or save x.astype(x.dtype.newbyteorder('<'), order='C')"));
}

absl::Status AboutTensor(const std::string& path, const std::string& name,
                         const absl::Status& status) {
  if (status.ok()) return status;
  return WithContext(absl::StrCat(path, ": ", Quote(name)), status);
}

// Requests must find memory while the files are read, and after.
absl::Status MakeRoom(std::span<const Checkpoint::File> files,
                      const Engine& engine, Admission::Claim& claim) {
  int64_t size = 0;
  for (const Checkpoint::File& file : files) {
    for (const FileEntry& entry : file.entries)
      size += entry.chosen_type().byte_size();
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

// What the shards must agree on, in words. `id` stands in for the time.
std::string VersionOf(const InputFile& file, const std::string& id) {
  uint64_t header = 0;
  for (const Fingerprint::Piece& piece : file.fingerprint().pieces)
    header = 31 * header + piece.hash;
  const timespec& time = file.opened().st_mtim;
  const std::chrono::sys_seconds second{std::chrono::seconds(time.tv_sec)};
  return std::format(
      "{}, {} bytes, header {:016x}",
      id.empty() ? std::format("modified {:%FT%T}.{:09}Z", second, time.tv_nsec)
                 : "id " + id,
      file.size(), header);
}

void ReportOmissions(const Checkpoint& checkpoint, Store& store) {
  for (const std::string& path : checkpoint.passed_over) {
    Log(LogLevel::kInfo, "passed over another form of the same weights",
        {{"file", path}});
  }
  absl::flat_hash_map<std::string, std::string> causes;
  for (const auto& [name, skipped] : checkpoint.skipped) {
    Log(LogLevel::kWarn, "skipped a tensor",
        {{"tensor", name}, {"file", skipped.path}, {"cause", skipped.cause}});
    causes[name] = skipped.cause;
  }
  store.SetSkipped(std::move(causes));
}

}  // namespace

absl::Status Loader::Load() {
  GATHERD_ASSIGN_OR_RETURN(
      Device* const device,
      engine_.devices.Find(options_.device, &engine_.devices.cpu()));
  std::vector<std::string> paths = options_.load;
  paths.append_range(options_.map);
  if (paths.empty()) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                           Checkpoint::Survey(paths, options_.only));
  double mapped_bytes = 0;
  for (const Checkpoint::File& file : checkpoint.files) {
    GATHERD_RETURN_IF_ERROR(Check(file));
    if (IsMapped(file))
      mapped_bytes += static_cast<double>(file.header.file_size);
  }

  Draft draft;
  std::vector<Checkpoint::File> to_read;
  for (Checkpoint::File& file : checkpoint.files) {
    if (IsCurrent(file)) {
      draft.unchanged.insert(file.path);
      continue;
    }
    draft.files[file.path].names = TensorNamesIn(file);
    RemoveStored(file);
    ChooseRows(file);
    if (IsMapped(file)) {
      GATHERD_RETURN_IF_ERROR(Map(file, mapped_bytes, draft));
    } else {
      to_read.push_back(std::move(file));
    }
  }
  Admission::Claim claim(engine_.admission);
  const absl::Status read = Read(to_read, *device, claim, draft);
  if (absl::IsResourceExhausted(read)) {
    return WithNote(read,
                    "; --map serves a file in place, whatever its size, and "
                    "--only picks tensors");
  }
  GATHERD_RETURN_IF_ERROR(read);
  GATHERD_RETURN_IF_ERROR(Commit(std::move(draft)));
  ReportOmissions(checkpoint, engine_.store);
  return absl::OkStatus();
}

absl::Status Loader::Check(const Checkpoint::File& file) const {
  if (IsMapped(file) && file.sources.front() < options_.load.size()) {
    return absl::InvalidArgumentError(file.path +
                                      ": both --load and --map lead to it");
  }
  for (const FileEntry& entry : file.entries) {
    absl::Status status = CheckEntry(entry, engine_.limits);
    if (IsMapped(file)) status.Update(CheckMappable(entry));
    GATHERD_RETURN_IF_ERROR(AboutTensor(file.path, entry.name, status));
  }
  return absl::OkStatus();
}

bool Loader::IsMapped(const Checkpoint::File& file) const {
  return file.sources.back() >= options_.load.size();
}

bool Loader::IsCurrent(const Checkpoint::File& file) const {
  const auto found = served_.find(file.path);
  if (found == served_.end()) return false;
  const auto& [names, fingerprint, mapping, version] = found->second;
  if (names != TensorNamesIn(file)) return false;
  // Once a stored tensor is dropped, the file's takes its place.
  const auto is_served = [&](const std::string& name) {
    const ResidentKey key{.text = name};
    return engine_.store.Find({&key, 1}).ok();
  };
  if (engine_.committer.has_folder() && !std::ranges::all_of(names, is_served))
    return false;
  // The change may be in another shard's rows.
  if (!version.empty()) {
    const absl::StatusOr<TensorFile> now = file.Open();
    if (!now.ok() || VersionOf(now->input(), options_.shard_version) != version)
      return false;
  }
  return mapping != nullptr ? mapping->IsCurrent()
                            : FileMatches(file.path, fingerprint);
}

void Loader::RemoveStored(Checkpoint::File& file) const {
  if (!engine_.committer.has_folder()) return;
  std::erase_if(file.entries, [&](const FileEntry& entry) {
    const ResidentKey key{.text = entry.name};
    const auto found = engine_.store.Find({&key, 1});
    if (!found.ok() || found->front()->from_file) return false;
    Log(LogLevel::kWarn,
        "a stored tensor wins over the file's, until it is dropped",
        {{"tensor", entry.name}, {"file", file.path}});
    return true;
  });
}

void Loader::ChooseRows(Checkpoint::File& file) const {
  if (engine_.peers == nullptr) return;
  const ShardLayout layout = engine_.peers->layout();
  for (FileEntry& entry : file.entries) {
    if (entry.bytes.size() > options_.shard_above && !entry.type.shape.empty())
      entry.rows = layout.RowsOf(layout.own, entry.type.shape.front());
  }
}

absl::StatusOr<TensorFile> Loader::Open(const Checkpoint::File& file,
                                        Draft& draft) const {
  GATHERD_ASSIGN_OR_RETURN(TensorFile opened, file.Open());
  // Reading twice cannot tell a writer that has finished from one that pauses.
  // At start-up there is no older version to go on serving instead.
  if (opened.input().has_writer() && !served_.empty()) {
    return absl::AbortedError(
        file.path +
        ": a process has it open for writing, so it may be half written; close "
        "it first, or write a new file and rename that over it");
  }
  if (std::ranges::none_of(file.entries, [](const FileEntry& entry) {
        return entry.rows.has_value();
      }))
    return opened;
  const std::string& version = draft.files[file.path].version =
      VersionOf(opened.input(), options_.shard_version);
  if (const auto before = served_.find(file.path);
      before != served_.end() && before->second.version == version) {
    return absl::FailedPreconditionError(absl::StrCat(
        file.path, ": it has changed, but its version (", version,
        ") has not, so the shards could mix old rows with new ones; start a "
        "second set of servers, with another --shard-version"));
  }
  return opened;
}

Resident Loader::ResidentOf(const FileEntry& entry, Snapshot data,
                            Device& device, const File& file) const {
  if (entry.rows) {
    data = Storage::Create({entry.name, entry.type, file.version,
                            engine_.peers->layout(), engine_.peers, &device,
                            std::move(data)});
  }
  const ResidentKey key{.text = entry.name};
  return {key,
          entry.type,
          &device,
          std::move(data),
          entry.convention,
          /*from_file=*/true};
}

absl::Status Loader::Read(std::span<const Checkpoint::File> files,
                          Device& device, Admission::Claim& claim,
                          Draft& draft) const {
  GATHERD_RETURN_IF_ERROR(MakeRoom(files, engine_, claim));
  const TensorAllocator allocator(
      engine_.pool, device.sharing(),
      [&](int64_t bytes) { claim.MarkAllocated(bytes); });
  const auto read = [&](const Checkpoint::File& file)
      -> absl::StatusOr<std::vector<NamedTensor>> {
    GATHERD_ASSIGN_OR_RETURN(const TensorFile opened, Open(file, draft));
    auto tensors = opened.Read(file.entries, allocator);
    draft.files[file.path].fingerprint = opened.input().fingerprint();
    return tensors;
  };
  for (const Checkpoint::File& file : files) {
    GATHERD_ASSIGN_OR_RETURN(const std::vector<NamedTensor> tensors,
                             read(file));
    for (const auto& [entry, named] : std::views::zip(file.entries, tensors)) {
      const Snapshot data = Storage::Create(named.tensor.buffer, device);
      GATHERD_RETURN_IF_ERROR(
          AboutTensor(file.path, entry.name, BlockOn(device.Upload(data, {}))));
      draft.residents.push_back(
          ResidentOf(entry, data, device, draft.files[file.path]));
    }
  }
  return absl::OkStatus();
}

absl::Status Loader::Map(const Checkpoint::File& file, double mapped_bytes,
                         Draft& draft) const {
  GATHERD_ASSIGN_OR_RETURN(TensorFile opened, Open(file, draft));
  const struct stat status = opened.input().opened();
  const double share = static_cast<double>(status.st_size) / mapped_bytes;
  const auto page_table_bytes = static_cast<int64_t>(
      share * static_cast<double>(engine_.limits.memory) / 8);
  GATHERD_ASSIGN_OR_RETURN(
      const std::shared_ptr<MappedFile> mapping,
      MappedFile::Create(std::move(opened).input().Release(), status, file.path,
                         page_table_bytes));
  draft.files[file.path].mapping = mapping;
  Device& cpu = engine_.devices.cpu();
  for (const FileEntry& entry : file.entries) {
    const Snapshot data = Storage::Create(mapping, entry.chosen_offset(),
                                          entry.chosen_type().byte_size(), cpu);
    draft.residents.push_back(
        ResidentOf(entry, data, cpu, draft.files[file.path]));
  }
  return absl::OkStatus();
}

absl::Status Loader::Commit(Draft draft) {
  const int64_t changed = std::ssize(draft.files);
  Change change{.update = {.stored = std::move(draft.residents)}};
  for (const auto& [path, file] : served_) {
    if (draft.unchanged.contains(path)) {
      draft.files.emplace(path, file);
    } else {
      change.update.outdated.append_range(file.names);
    }
  }
  GATHERD_ASSIGN_OR_RETURN(
      const Receipt committed,
      BlockOn(engine_.committer.Commit(std::move(change), {})));
  served_ = std::move(draft.files);
  for (const ResidentPtr& removed : committed.removed) {
    if (removed->from_file) continue;
    Log(LogLevel::kWarn, "a changed file replaced a client's put",
        {{"tensor", removed->key.text}});
  }
  Log(LogLevel::kInfo, "loaded",
      {{"files", changed},
       {"tensors", std::ssize(committed.stored)},
       {"unchanged_files", std::ssize(draft.unchanged)}});
  return absl::OkStatus();
}

}  // namespace gatherd
