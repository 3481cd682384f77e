#ifndef GATHERD_SERVER_FOLDER_CHECKPOINT_H_
#define GATHERD_SERVER_FOLDER_CHECKPOINT_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "folder.pb.h"
#include "server/folder/disk_file.h"
#include "server/store/store.h"

namespace gatherd::folder {

// A tensor, and the pages of its file that lack some write.
struct StaleFile {
  Entry entry;
  int64_t size = 0;         // Of the data.
  std::vector<bool> pages;  // Empty if there are none.
};

// Brings those pages up to date from `store`, and then deletes the journals,
// which a newer one has followed. Writes may go on meanwhile: whatever reaches
// a file of them, or is torn there, is in that newer journal.
absl::Status Checkpoint(const DiskFile& folder, const Store& store,
                        const std::vector<StaleFile>& files,
                        const std::vector<Path>& journals);

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_CHECKPOINT_H_
