#include "server/worker/worker.h"

#include <sys/resource.h>

#include <cstdlib>
#include <iostream>
#include <print>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/process.h"
#include "base/socket.h"
#include "server/worker/lanes.h"
#include "server/worker/protocol.h"

namespace gatherd::worker {
namespace {

Census TakeCensus(const Vendor& vendor) {
  const absl::StatusOr<int> count = vendor.count_devices();
  Census census;
  census.set_version(kVersion);
  census.set_kind(std::string(vendor.kind));
  for (int ordinal = 0; ordinal < count.value_or(0); ++ordinal)
    census.add_uuids(vendor.uuid_of(ordinal));
  census.set_why_none(
      absl::StrReplaceAll(count.status().message(), {{"\n", " "}}));
  census.set_may_change(!count.ok() && !absl::IsNotFound(count.status()));
  return census;
}

// Closed lanes say the same, but not to a thread that hangs in the driver.
void ExitWith(pid_t server) {
  UniqueFd watch = WatchProcess(server);
  if (getppid() != server) std::_Exit(EXIT_FAILURE);
  std::thread([watch = std::move(watch)] {
    AwaitReadable(watch.get(), std::chrono::milliseconds(-1));
    std::_Exit(EXIT_FAILURE);
  }).detach();
}

void Serve(const Vendor& vendor, int ordinal, int64_t memory_limit) {
  // Dumping gigabytes of core would hold up the next worker.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // A spare worker starts the driver, which keeps the device awake and shortens
  // its own start, but takes none of the device's memory until it is needed.
  vendor.count_devices().IgnoreError();
  AwaitReadable(kFirstLaneFd, std::chrono::milliseconds(-1));
  ServeLanes(vendor, ordinal, memory_limit);
}

}  // namespace

int Main(int argc, char** argv, const Vendor& vendor) {
  const absl::string_view verb = argc > 1 ? argv[1] : "";
  int ordinal = 0;
  int64_t memory_limit = 0;
  pid_t server = 0;
  if (verb == "probe") {
    const Census census = TakeCensus(vendor);
    std::println("{} {} {}", census.kind(), census.uuids_size(),
                 census.why_none());
    return EXIT_SUCCESS;
  }
  // Nobody reads our standard output, and a vendor's logs must not block on it.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  if (verb == "census") {
    SendMessage(kFirstLaneFd, TakeCensus(vendor).SerializeAsString());
  } else if (verb == "serve" && argc == 5 &&
             absl::SimpleAtoi(argv[2], &ordinal) &&
             absl::SimpleAtoi(argv[3], &memory_limit) &&
             absl::SimpleAtoi(argv[4], &server)) {
    ExitWith(server);
    Serve(vendor, ordinal, memory_limit);
  } else {
    std::cerr << "gatherd starts this program itself. `" << argv[0]
              << " probe` counts the devices.\n";
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace gatherd::worker
