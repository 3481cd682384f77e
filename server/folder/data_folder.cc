#include "server/folder/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <ranges>
#include <set>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/random_id.h"
#include "base/status.h"
#include "kernels/plan/sectors.h"
#include "server/folder/entry_file.h"
#include "server/log/log.h"

namespace gatherd::folder {
namespace {

constexpr absl::string_view kJournalPrefix = "journal.";

// Between these, a journal ends at half the size of the tensors. Checkpoints
// then write at most twice what it did, and a start reads little more than the
// tensors.
constexpr int64_t kShortestJournal = int64_t{16} << 20;
constexpr int64_t kLongestJournal = int64_t{16} << 30;

absl::StatusOr<std::vector<Path>> ListFolder(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator each(folder, error), end;
       !error && each != end; each.increment(error))
    paths.push_back(each->path());
  if (error) return DiskError("list", folder, error.value());
  return paths;
}

// A new folder's own name must survive a power loss too. So must those above it
// that this user may have made.
absl::Status FlushParents(const Path& folder) {
  const Path parent = folder.parent_path();
  if (parent == folder || access(parent.c_str(), R_OK | W_OK) != 0)
    return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(const DiskFile opened,
                           DiskFile::Open(parent, O_RDONLY | O_DIRECTORY));
  GATHERD_RETURN_IF_ERROR(opened.FlushNames());
  return FlushParents(parent);
}

void AddWriters(std::span<const WriteId> ids, Record& record) {
  for (const WriteId& id : ids) {
    Writer& writer = *record.add_writers();
    writer.set_writer(id.writer);
    writer.set_number(id.number);
  }
}

void MarkStale(const Patch& patch, StaleFile& file) {
  file.pages.resize((file.size + kPageBytes - 1) / kPageBytes);
  for (const int64_t sector : patch.sectors())
    file.pages[sector * kSectorBytes / kPageBytes] = true;
}

// A server without the tensor's device still serves its bytes.
Device& DeviceFor(const Entry& entry, const DeviceSet& devices) {
  const absl::StatusOr<Device*> device =
      devices.Find(entry.device(), &devices.cpu());
  if (device.ok()) return **device;
  Log(LogLevel::kWarn,
      "a stored tensor's device is missing, so it lives on the CPU",
      {{"tensor", entry.name()}, {"device", entry.device()}});
  return devices.cpu();
}

}  // namespace

Draft::~Draft() {
  if (!path_.empty()) unlink(path_.c_str());
}

absl::StatusOr<std::unique_ptr<DataFolder>> DataFolder::Open(
    const Path& path, const Store& store) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return DiskError("create", path, error.value());
  const Path whole = std::filesystem::canonical(path, error);
  if (error) return DiskError("find", path, error.value());
  GATHERD_ASSIGN_OR_RETURN(DiskFile folder,
                           DiskFile::Open(whole, O_RDONLY | O_DIRECTORY));
  if (flock(folder.fd(), LOCK_EX | LOCK_NB) == 0)
    return std::make_unique<DataFolder>(std::move(folder), store);
  return errno == EWOULDBLOCK
             ? absl::FailedPreconditionError("another server is using it")
             : DiskError("lock", whole, errno);
}

absl::StatusOr<std::vector<Resident>> DataFolder::Recover(
    const MemoryPool& pool, const DeviceSet& devices, WriteIds& ids) {
  GATHERD_ASSIGN_OR_RETURN(const std::vector<Buffer> journals, OpenJournals());
  const auto note = [&](const Record& record, const std::byte* /*payload*/) {
    Note(record);
    for (const Writer& writer : record.writers())
      ids.Add({writer.writer(), writer.number()});
  };
  for (const Buffer& records : journals)
    GATHERD_RETURN_IF_ERROR(Replay(records, note));

  std::vector<Resident> residents;
  std::map<std::string, Buffer> data;  // By file.
  for (const auto& [name, file] : files_) {
    Device& device = DeviceFor(file.entry, devices);
    const absl::StatusOr<Tensor> tensor =
        ReadFile(folder_.path(), file.entry, pool, device.sharing());
    if (!tensor.ok())
      return WithContext("tensor " + Quote(name), tensor.status());
    data[file.entry.file()] = tensor->buffer;
    residents.push_back(
        {{.text = name},
         tensor->type,
         &device,
         Storage::Create(tensor->buffer, device),
         file.entry.from_torch() ? Convention::kTorch : Convention::kNumpy});
  }
  const auto apply = [&](const Record& record, const std::byte* packed) {
    for (const Patch& patch : record.patches()) {
      const std::span sectors(patch.sectors().data(), patch.sectors_size());
      if (const auto found = data.find(patch.file()); found != data.end())
        UnpackSectors(packed, sectors, found->second.bytes());
      packed += sectors.size() * kSectorBytes;
    }
  };
  for (const Buffer& records : journals)
    GATHERD_RETURN_IF_ERROR(Replay(records, apply));
  for (const StaleFile& file : std::views::values(files_)) {
    if (Checksum(data.at(file.entry.file()).bytes()) == file.entry.checksum())
      continue;
    return DamageError(file.entry.file(),
                       absl::StrCat("tensor ", Quote(file.entry.name()),
                                    " fails its checksum; the file has "
                                    "changed, or a journal is missing"));
  }

  // A crash leaves the files of puts that it cut short, and of dropped tensors.
  GATHERD_ASSIGN_OR_RETURN(const std::vector<Path> paths,
                           ListFolder(folder_.path()));
  for (const Path& path : paths) {
    if (IsEntryFile(path) && !data.contains(path.filename()))
      unlink(path.c_str());
  }
  return residents;
}

absl::StatusOr<Draft> DataFolder::Save(const Resident& resident) const {
  GATHERD_ASSIGN_OR_RETURN(Entry entry, CreateFile(folder_, resident));
  Path path = folder_.path() / entry.file();
  return Draft(std::move(entry), std::move(path));
}

absl::Status DataFolder::Append(Commit& commit) {
  Record record;
  std::map<std::string, const Entry*> stored;
  for (const Draft& draft : commit.stored) {
    *record.add_stored() = draft.entry();
    stored[draft.entry().name()] = &draft.entry();
  }
  for (const std::string& name : commit.dropped) record.add_dropped(name);
  std::vector<Buffer> payload;
  for (const auto& [name, sectors, packed, checksum_change] : commit.written) {
    const Entry& entry =
        stored.contains(name) ? *stored[name] : files_.at(name).entry;
    Patch& patch = *record.add_patches();
    patch.set_name(name);
    patch.set_file(entry.file());
    patch.mutable_sectors()->Assign(sectors.begin(), sectors.end());
    patch.set_checksum(entry.checksum() + checksum_change);
    payload.push_back(packed);
  }
  if (record.ByteSizeLong() == 0) return absl::OkStatus();
  AddWriters(commit.ids, record);

  if (!journal_name_flushed_) GATHERD_RETURN_IF_ERROR(folder_.FlushNames());
  journal_name_flushed_ = true;
  GATHERD_RETURN_IF_ERROR(journal_->Repair());
  absl::Status status = journal_->Append(record, payload);
  disk_was_full_ |= ReasonOf(status) == Reason::kDiskFull;
  if (status.ok() || journal_->needs_repair())
    std::ranges::for_each(commit.stored, &Draft::Keep);
  if (!status.ok()) return status;
  for (const std::string& file : Note(record))
    unlink((folder_.path() / file).c_str());
  return absl::OkStatus();
}

void DataFolder::CheckpointIfDue(const WriteIds& ids) {
  const int64_t longest =
      disk_was_full_
          ? 0
          : std::clamp(tensor_bytes_ / 2, kShortestJournal, kLongestJournal);
  if (checkpoint_.valid() &&
      checkpoint_.wait_for(Clock::duration()) == std::future_status::timeout)
    return;
  absl::Status status = FinishCheckpoint();
  if (status.ok() && Clock::now() >= next_checkpoint_ &&
      (journal_->appended_bytes() > longest || !old_journals_.empty()))
    status = StartCheckpoint(ids);
  if (status.ok()) return;
  next_checkpoint_ = Clock::now() + std::chrono::seconds(1);
  Log(LogLevel::kError, "a checkpoint failed, so the journal grows",
      {{"error", std::string(status.message())}});
}

absl::Status DataFolder::CheckpointNow(const WriteIds& ids) {
  FinishCheckpoint().IgnoreError();  // The next takes its work over.
  if (journal_->appended_bytes() == 0 && old_journals_.empty())
    return absl::OkStatus();
  GATHERD_RETURN_IF_ERROR(StartCheckpoint(ids));
  return FinishCheckpoint();
}

Path DataFolder::JournalPath(int64_t number) const {
  return folder_.path() / absl::StrCat(kJournalPrefix, number);
}

absl::StatusOr<std::vector<Buffer>> DataFolder::OpenJournals() {
  GATHERD_ASSIGN_OR_RETURN(const std::vector<Path> paths,
                           ListFolder(folder_.path()));
  std::set<int64_t> numbers;
  for (const Path& path : paths) {
    const std::string name = path.filename();
    int64_t number = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(name, kJournalPrefix), &number) &&
        path == JournalPath(number))
      numbers.insert(number);
  }
  std::vector<Buffer> records;
  if (numbers.empty()) {
    if (std::ranges::any_of(paths, IsEntryFile))
      return absl::DataLossError(
          "it has stored tensors, but its journal is missing");
    GATHERD_RETURN_IF_ERROR(FlushParents(folder_.path()));
    history_ = RandomNumber();
    GATHERD_RETURN_IF_ERROR(StartJournal(WriteIds()));
  }
  for (const int64_t number : numbers) {
    if (journal_ != nullptr) old_journals_.push_back(journal_->path());
    GATHERD_ASSIGN_OR_RETURN(
        Journal journal,
        Journal::Open(JournalPath(number), records.emplace_back()));
    journal_ = std::make_unique<Journal>(std::move(journal));
    journal_number_ = number;
  }
  if (journal_->continued()) {
    return absl::DataLossError(absl::StrCat("its newest journal, ",
                                            kJournalPrefix, journal_number_ + 1,
                                            ", is missing"));
  }
  Journal::ReserveNext(folder_.path(), journal_->first_record_bytes());
  // Files are about to be deleted on the newest journal's word.
  GATHERD_RETURN_IF_ERROR(folder_.FlushNames());
  journal_name_flushed_ = true;
  return records;
}

// A later journal's first record repeats the entries, whose stale pages remain.
std::vector<std::string> DataFolder::Note(const Record& record) {
  if (record.history() != 0) history_ = record.history();
  std::vector<std::string> unneeded;
  const auto remove = [&](const std::string& name) {
    const auto removed = files_.extract(name);
    if (removed.empty()) return;
    tensor_bytes_ -= removed.mapped().size;
    unneeded.push_back(removed.mapped().entry.file());
  };
  for (const Entry& entry : record.stored()) {
    if (Has(entry.name()) &&
        files_[entry.name()].entry.file() == entry.file()) {
      files_[entry.name()].entry = entry;
      continue;
    }
    remove(entry.name());
    const int64_t size = TypeOf(entry).byte_size();
    files_[entry.name()] = {entry, size, {}};
    tensor_bytes_ += size;
  }
  std::ranges::for_each(record.dropped(), remove);
  for (const Patch& patch : record.patches()) {
    StaleFile& file = files_.at(patch.name());
    file.entry.set_checksum(patch.checksum());
    MarkStale(patch, file);
  }
  return unneeded;
}

absl::Status DataFolder::StartJournal(const WriteIds& ids) {
  Record first;
  first.set_history(history_);
  for (const StaleFile& file : std::views::values(files_))
    *first.add_stored() = file.entry;
  AddWriters(ids.List(), first);
  // A record that was refused must not come back from an old journal.
  if (journal_ != nullptr) GATHERD_RETURN_IF_ERROR(journal_->Repair());
  GATHERD_ASSIGN_OR_RETURN(
      Journal journal,
      Journal::Create(JournalPath(journal_number_ + 1), first));
  journal_name_flushed_ = folder_.FlushNames().ok();
  if (journal_ != nullptr) {
    old_journals_.push_back(journal_->path());
    if (journal_name_flushed_) journal_->MarkContinued().IgnoreError();
  }
  journal_ = std::make_unique<Journal>(std::move(journal));
  ++journal_number_;
  return absl::OkStatus();
}

absl::Status DataFolder::StartCheckpoint(const WriteIds& ids) {
  if (journal_->appended_bytes() > 0)
    GATHERD_RETURN_IF_ERROR(StartJournal(ids));
  disk_was_full_ = false;
  for (StaleFile& file : std::views::values(files_)) {
    if (!file.pages.empty())
      checkpoint_files_.push_back(
          {file.entry, file.size, std::exchange(file.pages, {})});
  }
  checkpoint_ = std::async([this, bytes = journal_->first_record_bytes()] {
    absl::Status status =
        Checkpoint(folder_, store_, checkpoint_files_, old_journals_);
    Journal::ReserveNext(folder_.path(), bytes);
    return status;
  });
  return absl::OkStatus();
}

absl::Status DataFolder::FinishCheckpoint() {
  if (!checkpoint_.valid()) return absl::OkStatus();
  absl::Status status = checkpoint_.get();
  if (status.ok()) old_journals_.clear();
  for (StaleFile& left : std::exchange(checkpoint_files_, {})) {
    const auto found = files_.find(left.entry.name());
    if (status.ok() || found == files_.end() ||
        found->second.entry.file() != left.entry.file())
      continue;
    std::vector<bool>& pages = found->second.pages;
    pages.resize(left.pages.size());
    std::ranges::transform(pages, left.pages, pages.begin(), std::logical_or());
  }
  return status;
}

}  // namespace gatherd::folder
