#ifndef GATHERD_SERVER_DEVICES_CPU_DEVICE_H_
#define GATHERD_SERVER_DEVICES_CPU_DEVICE_H_

#include <memory>

#include "kernels/tensor/buffer.h"
#include "server/devices/device.h"

namespace gatherd {

// The device named "cpu". Its memory is the host's, that of `pool`.
std::unique_ptr<Device> MakeCpuDevice(MemoryPool pool, ThreadPool& threads);

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_CPU_DEVICE_H_
