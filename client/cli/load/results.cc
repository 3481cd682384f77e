#include "client/cli/load/results.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "client/cli/text.h"

namespace gatherd::cli {

std::string Pace::ToString() const {
  return absl::StrCat(
      "concurrency ", concurrency,
      rate ? absl::StrCat(", rate ", FormatNumber(*rate), "/s") : "");
}

bool Stage::FellBehind() const {
  if (!pace.rate) return false;
  // A hiccup just before the end leaves a few behind at any rate.
  constexpr double kHiccupSeconds = 0.1;
  const auto due = static_cast<double>(tally.due);
  return static_cast<double>(tally.unsent) >
         std::ceil(std::clamp(kHiccupSeconds * *pace.rate, due / 100, due / 4));
}

std::vector<std::string> LoadResults::Failures() const {
  std::vector<std::string> failures;
  for (const Stage& stage : stages) {
    const Tally& tally = stage.tally;
    const auto fail = [&](const auto&... words) {
      failures.push_back(
          absl::StrCat("at ", stage.pace.ToString(), ": ", words...));
    };
    const auto fail_on = [&](const Faults& faults, const char* kind) {
      if (faults.count == 1) fail("1 ", kind, ": ", faults.example);
      if (faults.count > 1) {
        fail(FormatCount(faults.count), " ", kind,
             "s, such as: ", faults.example);
      }
    };
    fail_on(tally.wrong, "wrong result");
    fail_on(tally.errors, "unexpected error");
    // An interrupt leaves the requests in flight unsent too.
    const bool cut_short = interrupted && &stage == &stages.back();
    if (stage.FellBehind() && !cut_short) {
      fail("the rate was not carried: ", FormatCount(tally.unsent), " of ",
           FormatCount(tally.due), " requests were never sent");
    }
    if (!options.max_p99_ms) continue;
    const double p99 = tally.latency.Milliseconds(0.99);
    if (tally.latency.count() == 0 && !interrupted) {
      fail("there is no p99, since no request gave a result");
    } else if (p99 > *options.max_p99_ms) {
      fail("p99 is ", FormatNumber(p99), " ms, but the limit is ",
           *options.max_p99_ms, " ms");
    }
  }
  return failures;
}

std::vector<Cell> LoadResults::Settings() const {
  std::string indices = options.indices;
  if (indices == "zipf")
    absl::StrAppend(&indices, " with exponent ", options.zipf_exponent);
  std::string rows = absl::StrJoin(options.rows, " or ") + " rows";
  if (options.has_bags()) {
    absl::StrAppend(&rows, "; a bag is the ", NameOf(options.bag_mode), " of ",
                    absl::StrJoin(options.bag_sizes, " or "), " rows");
  }
  return {
      {"Server",
       absl::StrCat(
           address, ", through ",
           shared_memory ? "shared memory" : "gRPC alone",
           options.device.empty() ? "" : ", on ", options.device,
           options.connections == 1
               ? ""
               : absl::StrCat(", as ", options.connections, " clients"))},
      {"Table",
       absl::StrCat(
           options.tensor.empty() ? "generated" : Quote(options.tensor), ", ",
           FormatType(table), options.send ? ", sent with every request" : "")},
      {"Requests", absl::StrCat(absl::StrJoin(options.ops, ", "), "; ", rows,
                                "; ", 100 * options.write_share, "% writes; ",
                                100 * options.invalid_share, "% invalid")},
      {"Indices", indices},
      {"Stages",
       absl::StrCat(options.rates.empty() ? "closed loop" : "fixed rate", ", ",
                    options.seconds, " s each after ", options.warm_up_seconds,
                    " s of warm-up")}};
}

std::vector<Cell> LoadResults::Cells(const Stage& stage) const {
  const Tally& tally = stage.tally;
  const auto latency = [](const Histogram& times, double share) {
    if (times.count() == 0) return std::string("-");
    return FormatNumber(times.Milliseconds(share));
  };
  std::vector<Cell> cells{{"Concurrency", FormatCount(stage.pace.concurrency)}};
  if (stage.pace.rate)
    cells.push_back({"Rate", FormatNumber(*stage.pace.rate)});
  cells.push_back({"Requests/s", FormatNumber(stage.Throughput())});
  cells.push_back({"MB/s", FormatNumber(stage.Bandwidth() / 1e6)});
  for (const auto& [name, share] : kPercentiles)
    cells.push_back({absl::StrCat(name, " ms"), latency(tally.latency, share)});
  cells.push_back({"Max ms", latency(tally.latency, 1)});
  if (options.write_share > 0) {
    cells.push_back({"Writes/s", FormatNumber(stage.WriteThroughput())});
    cells.push_back({"Write p50 ms", latency(tally.write_latency, 0.5)});
    cells.push_back({"Write p99 ms", latency(tally.write_latency, 0.99)});
  }
  if (options.invalid_share > 0)
    cells.push_back({"Refused", FormatCount(tally.refused)});
  if (stage.pace.rate) cells.push_back({"Unsent", FormatCount(tally.unsent)});
  cells.push_back({"Wrong", FormatCount(tally.wrong.count)});
  cells.push_back({"Errors", FormatCount(tally.errors.count)});
  return cells;
}

}  // namespace gatherd::cli
