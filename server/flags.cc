#include "server/flags.h"

#include <unistd.h>

#include <filesystem>
#include <limits>

#include "CLI/CLI.hpp"

namespace gatherd {
namespace {

void AddSize(CLI::App& app, const std::string& name, int64_t& bytes,
             const std::string& help) {
  app.add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max())
                  .description(""))
      ->type_name("SIZE");
}

// Those that were built and installed beside this program.
std::vector<std::string> InstalledWorkers() {
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::vector<std::string> workers;
  for (const char* name : {"gatherd-cuda-worker", "gatherd-ascend-worker"}) {
    if (exists(folder / name)) workers.push_back(folder / name);
  }
  return workers;
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  flags.memory_limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4 * 3;

  CLI::App app("Serves index, index_select, tril and triu over gRPC.",
               "gatherd");
  app.set_version_flag("--version", "gatherd " GATHERD_VERSION);
  app.add_option("--listen", flags.listen,
                 "HOST:PORT or unix:PATH; port 0 picks a free one")
      ->type_name("ADDRESS")
      ->capture_default_str();
  AddSize(app, "--memory-limit", flags.memory_limit,
          "Most host memory for tensors and requests, such as 8GiB (default: "
          "3/4 of the machine's)");
  AddSize(app, "--shared-memory-limit", flags.shared_memory_limit,
          "The part of that to share with clients on this host; each gets up "
          "to 1/4 (default: 1/4 of --memory-limit)");
  AddSize(app, "--device-memory-limit", flags.device_memory_limit,
          "Most memory on each GPU or NPU (default: most of it)");
  app.add_option("--device-timeout", flags.device_timeout_seconds,
                 "Replace a worker that does not answer for this long")
      ->check(CLI::Range(0.001, 86'400.0).description(""))
      ->type_name("SECONDS")
      ->capture_default_str();
  CLI::Option* workers = app.add_option("--worker", flags.workers,
                                        "Serve this program's devices, not the "
                                        "installed workers'; repeatable")
                             ->type_name("PROGRAM");
  const CLI::Option* cpu_only = app.add_flag("--cpu-only")
                                    ->description("Leave GPUs and NPUs alone")
                                    ->excludes(workers);
  app.add_option("--owner", flags.owner, "Stop when this process ends")
      ->type_name("PID");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  if (flags.shared_memory_limit == 0)
    flags.shared_memory_limit = flags.memory_limit / 4;
  if (flags.workers.empty() && cpu_only->empty())
    flags.workers = InstalledWorkers();
  return std::nullopt;
}

}  // namespace gatherd
