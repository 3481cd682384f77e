#ifndef GATHERD_CLIENT_CLI_FLAGS_H_
#define GATHERD_CLIENT_CLI_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/load/options.h"
#include "client/cpp/options.h"
#include "kernels/tensor/op.h"

namespace gatherd::cli {

inline constexpr int kUsageExitCode = 2;

enum class Command : uint8_t {
  kDevices,
  kShards,
  kList,
  kPut,
  kGet,
  kDrop,
  kAssign,
  kIndexAdd,
  kSave,
  kOp,
  kHealth,
  kLoad,
};

// docs/gatherctl.md describes these.
struct Flags {
  std::string address = "127.0.0.1:50051";
  std::string token_file;
  ClientOptions client;
  bool json = false;

  Command command = Command::kDevices;
  Op op = Op::kIndex;
  std::string name;
  std::vector<std::string> names;     // Those to save.
  std::string data;                   // Or the values to write.
  std::string key;                    // Or the index.
  std::optional<std::string> source;  // Without it, put's `name` is a path.
  std::vector<std::string> patterns;
  int64_t dim = 0;
  int64_t diagonal = 0;
  BasicBags<std::string> bags = {};
  Alpha alpha = 1;
  std::string device;
  std::string output;
  LoadOptions load;
};

// Returns an exit code if there is nothing more to do, as after --help.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_FLAGS_H_
