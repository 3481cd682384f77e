#ifndef GATHERD_SERVER_ENGINE_LOADER_H_
#define GATHERD_SERVER_ENGINE_LOADER_H_

#include <map>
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

  // Reads all files, replaces their tensors in one step, and then drops those
  // that the files no longer have. If it fails, nothing has changed.
  absl::Status Load();

 private:
  Engine& engine_;
  const std::vector<std::string> paths_;
  const std::string device_;
  std::map<std::string, uint64_t> generations_;  // Of the last load, by name.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_H_
