#include "server/flags.h"

#include <unistd.h>

#include <limits>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"

namespace gatherd {

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  flags.memory_limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4 * 3;

  CLI::App app("Serves index, index_select, tril and triu over gRPC.",
               "gatherd");
  app.set_version_flag("--version", "gatherd " GATHERD_VERSION);
  app.add_option("--listen", flags.listen,
                 "HOST:PORT or unix:PATH; port 0 picks a free one")
      ->type_name("ADDRESS")
      ->capture_default_str();
  app.add_option("--memory-limit", flags.memory_limit,
                 "Most memory for tensors and requests, such as 8GiB (default: "
                 "3/4 of the machine's)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max())
                  .description(""))
      ->type_name("SIZE");
  app.add_option("--owner", flags.owner, "Stop when this process ends")
      ->type_name("PID");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  return std::nullopt;
}

}  // namespace gatherd
