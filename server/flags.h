#ifndef GATHERD_SERVER_FLAGS_H_
#define GATHERD_SERVER_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gatherd {

// The server's command line. docs/configuration.md describes it.
struct Flags {
  std::string listen = "127.0.0.1:50051";
  int64_t memory_limit = 0;
  int64_t shared_memory_limit = 0;
  int owner = 0;
  std::vector<std::string> workers;
  int64_t device_memory_limit = 0;
  double device_timeout_seconds = 30;
};

// Returns an exit code if the program should stop, having printed help or an
// error.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace gatherd

#endif  // GATHERD_SERVER_FLAGS_H_
