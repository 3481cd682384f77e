#ifndef GATHERD_SERVER_FLAGS_H_
#define GATHERD_SERVER_FLAGS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/limits.h"
#include "server/engine/loader_options.h"
#include "server/rpc/options.h"

namespace gatherd {

// The server's command line and environment. docs/configuration.md describes
// them.
struct Flags {
  ServerOptions server;
  Limits limits;
  LoaderOptions files;
  std::string data_dir;
  std::vector<std::string> workers;
  int64_t device_memory_limit = 0;
  std::chrono::milliseconds device_timeout = std::chrono::seconds(30);
  std::string log_level = "info";
  int owner = 0;
};

// Returns an exit code if the program should stop, having printed help or an
// error.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace gatherd

#endif  // GATHERD_SERVER_FLAGS_H_
