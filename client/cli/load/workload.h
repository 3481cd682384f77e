#ifndef GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_
#define GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/load/indices.h"
#include "client/cli/load/options.h"
#include "client/cli/load/table.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

enum class Op : uint8_t { kIndexSelect, kIndex, kTril, kTriu };

// A request, with what is needed to judge its answer.
struct Question {
  Op op = Op::kIndexSelect;
  int64_t rows = 0;
  std::vector<int64_t> ids = {};  // Of a lookup.
  int64_t diagonal = 0;           // Of a triangle.

  // The error that it must get, which also decides what is wrong with it.
  absl::StatusCode expected = absl::StatusCode::kOk;
};

struct Verdict {
  enum Kind : uint8_t { kCorrect, kRefused, kWrong, kError };

  Kind kind = kCorrect;
  std::string problem = {};
};

// Makes up requests and judges the answers. Thread-safe.
class Workload {
 public:
  static absl::StatusOr<Workload> Prepare(const Client& client,
                                          const LoadOptions& options);

  const Table& table() const { return table_; }

  Question Draw(Random& random) const;

  // The expression views the question.
  Expr Express(const Question& question) const;

  // The quicker way to ask the valid questions of `op`, if there is one.
  std::optional<RowLookup> LookupFor(Op op, const Client& client) const;

  Verdict Judge(const Question& question,
                const absl::StatusOr<Tensor>& answer) const;

 private:
  // The ops, each with the sum of its weight and of those before it.
  using Mix = std::vector<std::pair<double, Op>>;

  static absl::StatusOr<Mix> ParseMix(const std::vector<std::string>& items);

  Workload(LoadOptions options, Mix mix, Table table, IndexSource indices)
      : options_(std::move(options)),
        mix_(std::move(mix)),
        table_(std::move(table)),
        indices_(std::move(indices)) {}

  LoadOptions options_;
  Mix mix_;
  Table table_;
  IndexSource indices_;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_
