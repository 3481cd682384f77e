#ifndef GATHERD_SERVER_ENGINE_LOADER_H_
#define GATHERD_SERVER_ENGINE_LOADER_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/engine.h"

namespace gatherd {

// Keeps the tensors of the operator's files in the store. Not thread-safe.
class Loader {
 public:
  // A path that is a folder stands for its .npy and .safetensors files.
  Loader(Engine& engine, std::vector<std::string> paths, std::string device)
      : engine_(engine), paths_(std::move(paths)), device_(std::move(device)) {}

  // Reads all files, and in one step replaces their tensors and drops those
  // that the files no longer have. If it fails, nothing has changed.
  absl::Status Load();

 private:
  Engine& engine_;
  const std::vector<std::string> paths_;
  const std::string device_;
  std::vector<std::weak_ptr<const Resident>> loaded_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_H_
