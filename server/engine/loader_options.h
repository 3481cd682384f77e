#ifndef GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_
#define GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_

#include <string>
#include <vector>

namespace gatherd {

// The flags of these names, and --load-device.
struct LoaderOptions {
  std::vector<std::string> load;
  std::vector<std::string> map;
  std::vector<std::string> only;
  std::string device;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOADER_OPTIONS_H_
