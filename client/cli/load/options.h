#ifndef GATHERD_CLIENT_CLI_LOAD_OPTIONS_H_
#define GATHERD_CLIENT_CLI_LOAD_OPTIONS_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor/op.h"

namespace gatherd::cli {

// docs/load-testing.md describes these.
struct LoadOptions {
  bool has_bags() const {
    return std::ranges::any_of(ops, [](const std::string& op) {
      return op.starts_with("embedding-bag");
    });
  }

  // What to ask for.
  std::string tensor;  // A name or a file. If empty, one is generated.
  std::vector<int64_t> shape;
  bool send = false;
  std::string device;
  std::vector<std::string> ops = {"index-select"};  // Each OP or OP=WEIGHT.
  std::vector<int64_t> rows = {16};                 // Of a result.
  std::vector<int64_t> bag_sizes = {32};
  BagMode bag_mode = BagMode::kMean;
  std::string indices = "uniform";
  double zipf_exponent = 1;
  double invalid_share = 0;
  double write_share = 0;  // Of the valid requests.

  // How hard, and for how long.
  std::vector<int> concurrencies = {4};
  int connections = 1;
  std::vector<double> rates;  // If empty, the loop is closed.
  double seconds = 5;
  double warm_up_seconds = 1;

  // What to make of it.
  std::optional<double> max_p99_ms;
  std::string report;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_OPTIONS_H_
