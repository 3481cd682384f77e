#ifndef GATHERD_CLIENT_CLI_PUT_H_
#define GATHERD_CLIENT_CLI_PUT_H_

#include "absl/status/status.h"
#include "client/cli/flags.h"
#include "client/cli/printer.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

// Stores one tensor under a given name, or a checkpoint's under their own.
absl::Status Put(const Client& client, const Flags& flags, Printer& printer);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_PUT_H_
