#ifndef GATHERD_CLIENT_CLI_LOAD_DRIVER_H_
#define GATHERD_CLIENT_CLI_LOAD_DRIVER_H_

#include <functional>
#include <span>

#include "client/cli/load/results.h"
#include "client/cli/load/workload.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

// Sends requests at `pace` for `seconds`, spread evenly over the clients.
// Stops early if Interrupted(). Ten times a second, it shows the stage
// so far to `watch`, which may be null.
Stage Drive(std::span<const Client> clients, const Workload& workload,
            const Pace& pace, double seconds,
            const std::function<void(const Stage&)>& watch);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_DRIVER_H_
