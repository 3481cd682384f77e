#include "client/cli/load/load.h"

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/descriptor_limit.h"
#include "base/status.h"
#include "client/cli/load/driver.h"
#include "client/cli/load/interrupt.h"
#include "client/cli/load/report.h"
#include "client/cli/text.h"
#include "files/output_file.h"

namespace gatherd::cli {
namespace {

// Without one, a server that hangs would hang the test.
constexpr std::chrono::seconds kDefaultTimeout{30};

constexpr const char* kEraseLine = "\r\033[K";

std::vector<Pace> PacesOf(const LoadOptions& options) {
  std::vector<Pace> paces;
  for (const int concurrency : options.concurrencies) {
    if (options.rates.empty()) paces.push_back({concurrency});
    for (const double rate : options.rates)
      paces.push_back({concurrency, rate});
  }
  return paces;
}

// Drives, with a line of progress if stderr is a terminal.
Stage DriveVisibly(std::span<const Client> clients, const Workload& workload,
                   const Pace& pace, double seconds, const char* phase) {
  if (isatty(STDERR_FILENO) == 0)
    return Drive(clients, workload, pace, seconds, nullptr);
  Stage stage =
      Drive(clients, workload, pace, seconds, [&](const Stage& so_far) {
        const Tally& tally = so_far.tally;
        std::cerr << absl::StrFormat(
            "%s%s %.1f of %g s: %s requests/s, p99 %s ms, %s failed",
            kEraseLine, phase, so_far.seconds, seconds,
            FormatNumber(so_far.Throughput()),
            FormatNumber(tally.latency.Milliseconds(0.99)),
            FormatCount(tally.wrong.count + tally.errors.count));
      });
  std::cerr << kEraseLine;
  return stage;
}

Stage Measure(std::span<const Client> clients, const Workload& workload,
              const Pace& pace, const LoadOptions& options) {
  const Stage warm_up = DriveVisibly(clients, workload, pace,
                                     options.warm_up_seconds, "warming up");
  Stage stage = DriveVisibly(clients, workload, pace,
                             Interrupted() ? 0 : options.seconds, "measuring");
  // The warm-up's times do not count, but its faults do.
  stage.tally.wrong.Add(warm_up.tally.wrong);
  stage.tally.errors.Add(warm_up.tally.errors);
  const Verdict audit = workload.Audit(clients.front());
  if (audit.kind == Verdict::kWrong) stage.tally.wrong.Add({1, audit.problem});
  if (audit.kind == Verdict::kError && !Interrupted())
    stage.tally.errors.Add({1, audit.problem});
  return stage;
}

}  // namespace

absl::Status RunLoad(const std::string& address, ClientOptions client_options,
                     const LoadOptions& options, Printer& printer) {
  RaiseDescriptorLimit();  // Each client takes a few.
  // This client shows its progress, may take long, and owns what it stores.
  GATHERD_ASSIGN_OR_RETURN(const Client preparer,
                           Client::Connect(address, client_options));
  GATHERD_ASSIGN_OR_RETURN(const Workload workload,
                           Workload::Prepare(preparer, options));

  client_options.progress = nullptr;
  client_options.interrupted = Interrupted;
  client_options.timeout = client_options.timeout.value_or(kDefaultTimeout);
  std::vector<Client> clients;
  while (std::ssize(clients) < options.connections) {
    GATHERD_ASSIGN_OR_RETURN(Client client,
                             Client::Connect(address, client_options));
    clients.push_back(std::move(client));
  }
  LoadResults results{options, address, clients.front().uses_shared_memory(),
                      workload.table().type()};
  CatchInterrupt();
  for (const Pace& pace : PacesOf(options)) {
    results.stages.push_back(Measure(clients, workload, pace, options));
    printer.StageDone(results);
    if (Interrupted()) break;
  }
  results.interrupted = Interrupted();
  printer.LoadDone(results);

  if (!options.report.empty()) {
    const absl::Status written =
        WriteWholeFile(options.report, HtmlReport(results), {});
    if (!written.ok()) return WithContext(options.report, written);
  }
  if (!results.Failures().empty())
    return absl::AbortedError("the load test failed");
  if (results.interrupted)
    return absl::CancelledError("the load test was interrupted");
  return absl::OkStatus();
}

}  // namespace gatherd::cli
