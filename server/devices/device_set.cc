#include "server/devices/device_set.h"

#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/process.h"
#include "base/status.h"
#include "server/devices/cpu_device.h"
#include "server/devices/worker_device.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

constexpr std::chrono::seconds kProbeTimeout{60};

}  // namespace

DeviceSet::DeviceSet(MemoryPool pool, ThreadPool& threads)
    : pool_(std::move(pool)), threads_(threads) {
  devices_.push_back(MakeCpuDevice(pool_));
}

absl::Status DeviceSet::Discover(const std::vector<std::string>& programs,
                                 WorkerOptions options) {
  std::vector<Process> probes;  // They run side by side.
  for (const std::string& program : programs) {
    GATHERD_ASSIGN_OR_RETURN(Process probe, Process::Spawn({program, "probe"}));
    probes.push_back(std::move(probe));
  }
  for (size_t n = 0; n < programs.size(); ++n) {
    std::istringstream answer(probes[n].ReadLine(kProbeTimeout).value_or(""));
    std::string kind;
    int count = 0;
    // A broken driver must not keep the other devices from serving.
    if (!(answer >> kind >> count))
      Log(LogLevel::kWarn, "a worker did not say which devices it has",
          {{"program", programs[n]}});
    if (count == 0) std::getline(answer >> std::ws, why_absent_[kind]);

    options.program = programs[n];
    for (options.ordinal = 0; options.ordinal < count; ++options.ordinal) {
      const std::string name = absl::StrCat(kind, ":", options.ordinal);
      auto device =
          MakeWorkerDevice(name, options, pool_, threads_, health_changes_);
      if (!device.ok()) return WithContext(name, device.status());
      devices_.push_back(*std::move(device));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Device*> DeviceSet::Find(absl::string_view name,
                                        Device* unnamed) const {
  if (name.empty()) return unnamed;
  for (const auto& device : devices_) {
    if (device->name() == name) return device.get();
  }
  const auto append_name = [](std::string* out, const auto& device) {
    *out += device->name();
  };
  std::string message =
      absl::StrCat("there is no device ", Quote(name), "; this server has ",
                   absl::StrJoin(devices_, ", ", append_name));
  if (const auto why =
          why_absent_.find(std::string(name.substr(0, name.find(':'))));
      why != why_absent_.end()) {
    absl::StrAppend(&message, " (", why->second, ")");
  }
  return WithReason(Reason::kNoSuchDevice, absl::NotFoundError(message));
}

}  // namespace gatherd
