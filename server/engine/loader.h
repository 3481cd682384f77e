#ifndef GATHERD_SERVER_ENGINE_LOADER_H_
#define GATHERD_SERVER_ENGINE_LOADER_H_

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "files/checkpoint.h"
#include "files/fingerprint.h"
#include "server/devices/mapped_file.h"
#include "server/engine/engine.h"
#include "server/engine/loader_options.h"

namespace gatherd {

// Keeps the tensors of the operator's files in the store. Not thread-safe.
class Loader {
 public:
  Loader(Engine& engine, LoaderOptions options)
      : engine_(engine), options_(std::move(options)) {}

  // Reads or maps the files that are new or have changed. In one step, it then
  // stores their tensors and drops those that the files no longer have. If it
  // fails, nothing has changed.
  absl::Status Load();

 private:
  // What is remembered of a file that is served.
  struct File {
    std::vector<std::string> names;  // With those that stored tensors hide.
    Fingerprint fingerprint = {};
    std::shared_ptr<MappedFile> mapping = nullptr;
    std::string version = {};  // Empty unless a tensor of it is sharded.
  };

  // All that one call of Load has prepared.
  struct Draft {
    std::map<std::string, File> files;  // By path.
    std::vector<Resident> residents;
    std::set<std::string>
        unchanged;  // The paths of those that stay as they are.
  };

  // Fails for a file that both flags name, or a tensor past the limits.
  absl::Status Check(const Checkpoint::File& file) const;

  bool IsMapped(const Checkpoint::File& file) const;

  // Whether it is served as it is now.
  bool IsCurrent(const Checkpoint::File& file) const;

  // Removes the entries whose names the data folder has, since its tensors win.
  void RemoveStored(Checkpoint::File& file) const;

  // Narrows the entries that are to be sharded to this server's rows.
  void ChooseRows(Checkpoint::File& file) const;

  // Notes the file's version in the draft.
  absl::StatusOr<TensorFile> Open(const Checkpoint::File& file,
                                  Draft& draft) const;

  // `data` has the chosen rows.
  Resident ResidentOf(const FileEntry& entry, Snapshot data, Device& device,
                      const File& file) const;

  absl::Status Read(std::span<const Checkpoint::File> files, Device& device,
                    Admission::Claim& claim, Draft& draft) const;

  // `mapped_bytes` is the size of all the files that are to be served in place.
  absl::Status Map(const Checkpoint::File& file, double mapped_bytes,
                   Draft& draft) const;

  absl::Status Commit(Draft draft);

  Engine& engine_;
  const LoaderOptions options_;
  std::map<std::string, File> served_;  // By path.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_H_
