#include "server/devices/device_set.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/status.h"
#include "server/devices/cpu_device.h"
#include "server/devices/worker_device.h"
#include "server/log/log.h"
#include "server/worker/protocol.h"

namespace gatherd {
namespace {

using std::chrono::seconds;

constexpr seconds kCensusTimeout{60};
constexpr seconds kLongestPause{60};

struct Inquiry {
  Process process;
  UniqueFd answer;
};

absl::StatusOr<Inquiry> StartInquiry(const std::string& program) {
  GATHERD_ASSIGN_OR_RETURN(auto ends, SocketPair());
  const int far_end = ends.second.get();
  GATHERD_ASSIGN_OR_RETURN(Process process,
                           Process::Spawn({program, "census"}, {&far_end, 1}));
  return Inquiry{std::move(process), std::move(ends.first)};
}

absl::StatusOr<worker::Census> AwaitCensus(const Inquiry& inquiry, int stop) {
  std::optional<SocketMessage> message;
  if (AwaitReadable(inquiry.answer.get(), stop, kCensusTimeout))
    message = ReceiveMessage(inquiry.answer.get());
  if (!message) return absl::UnavailableError("it ended or hung");
  return worker::ParseCensus(message->bytes);
}

}  // namespace

DeviceSet::DeviceSet(MemoryPool pool, ThreadPool& threads)
    : pool_(std::move(pool)),
      threads_(threads),
      cpu_(MakeCpuDevice(pool_, threads)) {}

absl::Status DeviceSet::Discover(const std::vector<std::string>& programs,
                                 const WorkerOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(stopping_, EventFd::Create());
  GATHERD_ASSIGN_OR_RETURN(const std::vector<std::string> late,
                           Ask(programs, options));
  if (!late.empty())
    asker_ = std::jthread(&DeviceSet::KeepAsking, this, late, options);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> DeviceSet::Ask(
    const std::vector<std::string>& programs, const WorkerOptions& options) {
  std::vector<Inquiry> inquiries;  // They run side by side.
  for (const std::string& program : programs) {
    GATHERD_ASSIGN_OR_RETURN(Inquiry inquiry, StartInquiry(program));
    inquiries.push_back(std::move(inquiry));
  }
  std::vector<std::string> late;
  for (const auto& [program, inquiry] : std::views::zip(programs, inquiries)) {
    const absl::StatusOr<worker::Census> census =
        AwaitCensus(inquiry, stopping_.fd());
    // A broken driver must not keep the other devices from serving.
    if (!census.ok()) {
      Log(LogLevel::kWarn, "a worker did not say which devices it has",
          {{"program", program},
           {"error", std::string(census.status().message())}});
    }
    if (!census.ok() || census->may_change()) late.push_back(program);
    if (!census.ok()) continue;
    WorkerOptions own = options;
    own.program = program;
    GATHERD_RETURN_IF_ERROR(Add(*census, std::move(own)));
  }
  return late;
}

absl::Status DeviceSet::Add(const worker::Census& census,
                            WorkerOptions options) {
  std::vector<std::unique_ptr<Device>> found;
  for (options.ordinal = 0; options.ordinal < census.uuids_size();
       ++options.ordinal) {
    options.uuid = census.uuids(options.ordinal);
    const std::string name = absl::StrCat(census.kind(), ":", options.ordinal);
    auto device =
        MakeWorkerDevice(name, options, pool_, threads_, health_changes_);
    if (!device.ok()) return WithContext(name, device.status());
    found.push_back(*std::move(device));
  }
  const MutexLock lock(mutex_);
  why_absent_[census.kind()] = census.why_none();
  accelerators_.append_range(std::views::as_rvalue(found));
  return absl::OkStatus();
}

// No driver announces that it has become ready.
void DeviceSet::KeepAsking(std::vector<std::string> programs,
                           const WorkerOptions& options) {
  for (seconds pause{1};
       !programs.empty() && !AwaitReadable(stopping_.fd(), pause);
       pause = std::min(2 * pause, kLongestPause)) {
    // One at a time, so that a failure concerns its own program only.
    std::erase_if(programs, [&](const std::string& program) {
      const auto late = Ask({program}, options);
      return late.ok() && late->empty();
    });
    health_changes_.Announce();
  }
}

std::vector<Device*> DeviceSet::all() const {
  std::vector<Device*> devices = {cpu_.get()};
  const MutexLock lock(mutex_);
  for (const auto& device : accelerators_) devices.push_back(device.get());
  return devices;
}

absl::StatusOr<Device*> DeviceSet::Find(absl::string_view name,
                                        Device* unnamed) const {
  if (name.empty()) return unnamed;
  if (name == cpu_->name()) return cpu_.get();
  const MutexLock lock(mutex_);
  for (const auto& device : accelerators_) {
    if (device->name() == name) return device.get();
  }
  std::string message = absl::StrCat("there is no device ", Quote(name),
                                     "; this server has ", cpu_->name());
  for (const auto& device : accelerators_)
    absl::StrAppend(&message, ", ", device->name());
  if (const auto why =
          why_absent_.find(std::string(name.substr(0, name.find(':'))));
      why != why_absent_.end() && !why->second.empty()) {
    absl::StrAppend(&message, " (", why->second, ")");
  }
  return WithReason(Reason::kNoSuchDevice, absl::NotFoundError(message));
}

}  // namespace gatherd
