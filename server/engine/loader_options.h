#ifndef GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_
#define GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace gatherd {

// The flags of these names, and --load-device.
struct LoaderOptions {
  std::vector<std::string> load;
  std::vector<std::string> map;
  std::vector<std::string> only;
  std::string device;
  std::string shard_version;
  int64_t shard_above = 1 << 20;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_
