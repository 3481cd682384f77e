#ifndef GATHERD_CLIENT_CLI_LOAD_INDICES_H_
#define GATHERD_CLIENT_CLI_LOAD_INDICES_H_

#include <cstdint>
#include <functional>
#include <random>
#include <span>

#include "absl/status/statusor.h"
#include "client/cli/load/options.h"

namespace gatherd::cli {

using Random = std::mt19937_64;

// Fills a span with row numbers. Thread-safe.
using IndexSource = std::function<void(std::span<int64_t>, Random&)>;

// The one that `options` ask for, for a table of `rows` rows.
absl::StatusOr<IndexSource> NewIndexSource(const LoadOptions& options,
                                           int64_t rows);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_INDICES_H_
