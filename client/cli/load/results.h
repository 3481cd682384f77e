// What a load test measured.

#ifndef GATHERD_CLIENT_CLI_LOAD_RESULTS_H_
#define GATHERD_CLIENT_CLI_LOAD_RESULTS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/load/histogram.h"
#include "client/cli/load/options.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

struct Percentile {
  const char* name;
  double share;
};

inline constexpr auto kPercentiles = std::to_array<Percentile>(
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}});

struct Pace {
  int concurrency = 1;
  std::optional<double> rate = std::nullopt;  // If none, a closed loop.

  // "concurrency 4, rate 1,000/s".
  std::string ToString() const;
};

// A count of one kind of failure, with an example.
struct Faults {
  int64_t count = 0;
  std::string example;

  void Add(const Faults& more) {
    if (count == 0) example = more.example;
    count += more.count;
  }
};

struct Tally {
  Histogram latency;        // Of the correct and the unsent.
  Histogram write_latency;  // Of the writes among the correct.
  int64_t correct = 0;      // Valid requests that got the right result.
  int64_t refused = 0;      // Invalid ones that got the right error.
  int64_t due = 0;          // At a fixed rate, all that should have been sent.
  int64_t unsent = 0;       // Those of them that were still waiting at the end.
  int64_t bytes = 0;        // Of the correct results, and the rows written.
  Faults wrong;             // Results that should have been others, or errors.
  Faults errors;            // Errors that should have been others, or results.
};

struct Stage {
  Pace pace;
  double seconds = 0;
  Tally tally = {};

  // Per second: the requests that got the right answer, and the bytes of those.
  double Throughput() const {
    return static_cast<double>(tally.correct + tally.refused) / seconds;
  }
  double Bandwidth() const {
    return static_cast<double>(tally.bytes) / seconds;
  }

  double WriteThroughput() const {
    return static_cast<double>(tally.write_latency.count()) / seconds;
  }

  // Whether too many requests went unsent for its rate to count as carried.
  bool FellBehind() const;
};

// Part of a table for people.
struct Cell {
  std::string heading;
  std::string text;
};

struct LoadResults {
  LoadOptions options;
  std::string address;
  bool shared_memory = false;
  TensorType table;
  std::vector<Stage> stages = {};
  bool interrupted = false;

  // The checks that did not hold.
  std::vector<std::string> Failures() const;

  std::vector<Cell> Settings() const;

  // One row of the table of stages.
  std::vector<Cell> Cells(const Stage& stage) const;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_RESULTS_H_
