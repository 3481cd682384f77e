#ifndef GATHERD_SERVER_DEVICES_WORKER_DEVICE_H_
#define GATHERD_SERVER_DEVICES_WORKER_DEVICE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "server/async/broadcast.h"
#include "server/devices/device.h"
#include "server/devices/worker_options.h"

namespace gatherd {

// A device whose context lives in a replaceable worker process.
absl::StatusOr<std::unique_ptr<Device>> MakeWorkerDevice(
    std::string name, WorkerOptions options, const MemoryPool& pool,
    ThreadPool& threads, Broadcast& health_changes);

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_WORKER_DEVICE_H_
