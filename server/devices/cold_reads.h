// Passes whose source is a mapped file, and may have to come from the disk.

#ifndef GATHERD_SERVER_DEVICES_COLD_READS_H_
#define GATHERD_SERVER_DEVICES_COLD_READS_H_

#include <span>
#include <stop_token>

#include "absl/status/status.h"
#include "server/devices/device.h"
#include "server/devices/pass.h"

namespace gatherd {

// Whether computing `range` would wait for no page of a file. False if it
// reads too much to tell quickly.
bool IsWarm(const Pass& pass, Range range);

// Computes parts on the host. It asks the disk for many pages at once, and
// waits for them on this thread.
absl::Status RunCold(std::span<const PassPart> parts,
                     const std::stop_token& stop);

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_COLD_READS_H_
