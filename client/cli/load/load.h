#ifndef GATHERD_CLIENT_CLI_LOAD_LOAD_H_
#define GATHERD_CLIENT_CLI_LOAD_LOAD_H_

#include <string>

#include "absl/status/status.h"
#include "client/cli/load/options.h"
#include "client/cli/printer.h"
#include "client/cpp/options.h"

namespace gatherd::cli {

// Runs and reports a load test. ABORTED says that it failed a check, and
// CANCELLED that it was interrupted but had failed none.
absl::Status RunLoad(const std::string& address, ClientOptions client_options,
                     const LoadOptions& options, Printer& printer);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_LOAD_H_
