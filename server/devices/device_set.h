#ifndef GATHERD_SERVER_DEVICES_DEVICE_SET_H_
#define GATHERD_SERVER_DEVICES_DEVICE_SET_H_

#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/event_fd.h"
#include "base/mutex.h"
#include "server/async/broadcast.h"
#include "server/devices/device.h"
#include "server/devices/worker_options.h"

namespace gatherd {

namespace worker {
class Census;
}  // namespace worker

// A server's devices. Some may be found late, but none ever goes. Thread-safe.
class DeviceSet {
 public:
  // Starts with the CPU.
  DeviceSet(MemoryPool pool, ThreadPool& threads);
  ~DeviceSet() { stopping_.Set(); }

  // Asks each worker program for its devices, and goes on asking those whose
  // devices are not ready. `options` applies to all, but for what names one.
  absl::Status Discover(const std::vector<std::string>& programs,
                        const WorkerOptions& options);

  Device& cpu() const { return *cpu_; }
  std::vector<Device*> all() const;  // The CPU comes first.

  // Returns `unnamed` if `name` is empty, and NOT_FOUND if it is unknown.
  absl::StatusOr<Device*> Find(absl::string_view name, Device* unnamed) const;

  // Announces each change of a device's health.
  Broadcast& health_changes() { return health_changes_; }

 private:
  // Adds the programs' devices. Returns the programs to ask again.
  absl::StatusOr<std::vector<std::string>> Ask(
      const std::vector<std::string>& programs, const WorkerOptions& options);
  absl::Status Add(const worker::Census& census, WorkerOptions options);
  void KeepAsking(std::vector<std::string> programs,
                  const WorkerOptions& options);

  const MemoryPool pool_;
  ThreadPool& threads_;
  Broadcast health_changes_{threads_};
  const std::unique_ptr<Device> cpu_;

  mutable Mutex mutex_;
  // By kind of device.
  std::map<std::string, std::string> why_absent_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Device>> accelerators_ ABSL_GUARDED_BY(mutex_);

  EventFd stopping_;
  std::jthread asker_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_DEVICE_SET_H_
