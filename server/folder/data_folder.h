// Keeps the named tensors on a disk: each in a .safetensors file, and in a
// journal what has been written since. docs/data-folder.md has the format.

#ifndef GATHERD_SERVER_FOLDER_DATA_FOLDER_H_
#define GATHERD_SERVER_FOLDER_DATA_FOLDER_H_

#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/devices/device_set.h"
#include "server/folder/checkpoint.h"
#include "server/folder/journal.h"
#include "server/store/store.h"
#include "server/store/write_ids.h"

namespace gatherd::folder {

// A tensor's file, which is deleted again unless a commit adopts it.
class Draft {
 public:
  Draft(Entry entry, Path path)
      : entry_(std::move(entry)), path_(std::move(path)) {}
  Draft(Draft&& other) noexcept
      : entry_(std::move(other.entry_)),
        path_(std::exchange(other.path_, {})) {}
  ~Draft();

  const Entry& entry() const { return entry_; }
  void Keep() { path_.clear(); }

 private:
  Entry entry_;
  Path path_;
};

// A tensor's sectors as a commit leaves them.
struct FinishedSectors {
  std::string name;
  std::span<const int64_t> sectors;
  Buffer packed;
  uint64_t checksum_change = 0;
};

// Its parts apply in this order.
struct Commit {
  std::vector<Draft> stored = {};
  std::vector<std::string> dropped = {};
  std::vector<FinishedSectors> written = {};
  std::vector<WriteId> ids = {};
};

// For the server's one writer, unless a method says otherwise.
class DataFolder {
 public:
  // Creates the folder if it must, and owns it until this goes. `store` is
  // where checkpoints find the tensors.
  static absl::StatusOr<std::unique_ptr<DataFolder>> Open(const Path& path,
                                                          const Store& store);

  DataFolder(DiskFile folder, const Store& store)
      : folder_(std::move(folder)), store_(store) {}

  // Comes first. Returns the tensors as they were last acknowledged, and adds
  // the ids of those writes to `ids`.
  absl::StatusOr<std::vector<Resident>> Recover(const MemoryPool& pool,
                                                const DeviceSet& devices,
                                                WriteIds& ids);

  uint64_t history() const { return history_; }
  bool Has(const std::string& name) const { return files_.contains(name); }

  // Any thread may call this.
  absl::StatusOr<Draft> Save(const Resident& resident) const;

  // Returns once the commit is on the disk.
  absl::Status Append(Commit& commit);

  // These need the store to have every commit so far. The first starts a
  // checkpoint in the background, if one is due. After the second, the tensors'
  // files lack nothing.
  void CheckpointIfDue(const WriteIds& ids);
  absl::Status CheckpointNow(const WriteIds& ids);

 private:
  using Clock = std::chrono::steady_clock;

  Path JournalPath(int64_t number) const;
  absl::StatusOr<std::vector<Buffer>> OpenJournals();  // Gives their records.

  // Brings `files_` up to date. Returns the files that are no longer needed.
  std::vector<std::string> Note(const Record& record);

  absl::Status StartJournal(const WriteIds& ids);
  absl::Status StartCheckpoint(const WriteIds& ids);
  absl::Status FinishCheckpoint();

  const DiskFile folder_;
  const Store& store_;
  uint64_t history_ = 0;
  std::map<std::string, StaleFile> files_;  // By the tensor's name.
  int64_t tensor_bytes_ = 0;
  int64_t journal_number_ = 0;
  std::unique_ptr<Journal> journal_;
  bool journal_name_flushed_ = false;
  std::vector<Path> old_journals_;  // The oldest first.
  bool disk_was_full_ = false;
  Clock::time_point next_checkpoint_;

  // While a checkpoint is under way, it reads these and `old_journals_`.
  std::vector<StaleFile> checkpoint_files_;
  std::future<absl::Status> checkpoint_;  // Last: it waits for its thread.
};

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_DATA_FOLDER_H_
