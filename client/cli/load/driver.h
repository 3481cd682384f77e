#ifndef GATHERD_CLIENT_CLI_LOAD_DRIVER_H_
#define GATHERD_CLIENT_CLI_LOAD_DRIVER_H_

#include <functional>

#include "client/cli/load/results.h"
#include "client/cli/load/workload.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

// Sends requests at `pace` for `seconds`, from a thread for each that may be in
// flight. Stops early if Interrupted(). Ten times a second, it shows the stage
// so far to `watch`, which may be null.
Stage Drive(const Client& client, const Workload& workload, const Pace& pace,
            double seconds, const std::function<void(const Stage&)>& watch);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_DRIVER_H_
