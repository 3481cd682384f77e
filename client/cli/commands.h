#ifndef GATHERD_CLIENT_CLI_COMMANDS_H_
#define GATHERD_CLIENT_CLI_COMMANDS_H_

#include "absl/status/status.h"
#include "client/cli/flags.h"
#include "client/cli/printer.h"

namespace gatherd::cli {

// Leaves its connections open, for the end of the process to close.
absl::Status RunCommand(const Flags& flags, Printer& printer);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_COMMANDS_H_
