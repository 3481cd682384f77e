// One journal file: a header, and checksummed records. The header marks the end
// of the last acknowledged record, which tells damage from a torn append.

#ifndef GATHERD_SERVER_FOLDER_JOURNAL_H_
#define GATHERD_SERVER_FOLDER_JOURNAL_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "folder.pb.h"
#include "kernels/tensor/buffer.h"
#include "server/folder/disk_file.h"

namespace gatherd::folder {

struct ReadRecord {
  Record message;
  Buffer payload;  // In a mapping of the file.
};

// Not thread-safe.
class Journal {
 public:
  // The file appears whole or not at all, but its name is yet to be flushed.
  static absl::StatusOr<Journal> Create(const Path& path, const Record& first);

  // Adds the records to `records`, and there is at least one. Drops a torn one
  // at the end, and flushes the others.
  static absl::StatusOr<Journal> Open(const Path& path,
                                      std::vector<ReadRecord>& records);

  // Returns once the record is on the disk. If it fails, the record is gone, or
  // else needs_repair() is true and a crash may bring it back whole.
  absl::Status Append(const Record& record, std::span<const Buffer> payload);

  bool needs_repair() const { return needs_repair_; }
  absl::Status Repair();

  const Path& path() const { return file_.path(); }

  // Of the records after the first.
  int64_t appended_bytes() const { return end_ - first_end_; }

 private:
  Journal(DiskFile file, uint64_t salt);

  absl::Status Reserve(int64_t end);
  absl::Status WriteMark() const;

  DiskFile file_;
  uint64_t salt_;
  int64_t end_;
  int64_t first_end_ = 0;
  int64_t reserved_end_ = 0;
  bool needs_repair_ = false;
};

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_JOURNAL_H_
