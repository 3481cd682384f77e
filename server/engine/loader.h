#ifndef GATHERD_SERVER_ENGINE_LOADER_H_
#define GATHERD_SERVER_ENGINE_LOADER_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "files/fingerprint.h"
#include "server/engine/engine.h"

namespace gatherd {

// Keeps the tensors of the operator's files in the store. Not thread-safe.
class Loader {
 public:
  // A path that is a folder stands for its .npy and .safetensors files.
  Loader(Engine& engine, std::vector<std::string> paths, std::string device)
      : engine_(engine), paths_(std::move(paths)), device_(std::move(device)) {}

  // Reads the files that are new or whose content has changed. In one step, it
  // then stores their tensors and drops those that the files no longer have. If
  // it fails, nothing has changed.
  absl::Status Load();

 private:
  struct File {
    Fingerprint fingerprint;
    std::vector<std::string> names;  // With those that stored tensors hide.
  };
  using Files = std::map<std::string, File>;  // By path.

  // Whether the data folder has a tensor of that name, which wins.
  bool IsStored(const std::string& name) const;

  // Whether there is nothing to read from the file.
  bool IsCurrent(const std::string& path, const File& file) const;

  // Returns the tensors at `paths`, and adds those files to `files`.
  absl::StatusOr<std::vector<Resident>> Read(
      const std::vector<std::string>& paths, Device& device,
      Admission::Claim& claim, Files& files) const;

  Engine& engine_;
  const std::vector<std::string> paths_;
  const std::string device_;
  Files loaded_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_H_
