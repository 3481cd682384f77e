#ifndef GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_
#define GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/load/indices.h"
#include "client/cli/load/options.h"
#include "client/cli/load/table.h"
#include "client/cli/load/versions.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

enum class Op : uint8_t {
  kIndexSelect,
  kIndex,
  kTril,
  kTriu,
  kEmbeddingBag,
  kAssign
};

// A request, with what is needed to judge its answer.
struct Question {
  Op op = Op::kIndexSelect;
  int64_t rows = 0;
  std::vector<int64_t> ids = {};      // Of a lookup or a write.
  std::vector<int64_t> offsets = {};  // Where in the ids each bag starts.
  int64_t diagonal = 0;               // Of a triangle.
  std::vector<uint32_t> values = {};  // The bits of a write's rows.
  std::vector<uint32_t> oldest = {};  // The versions that a lookup must reach.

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

  // The transaction views the question.
  Transaction Express(const Question& question) const;

  // The quicker way to ask the valid questions of `op`, if there is one.
  std::optional<RowLookup> LookupFor(Op op, const Client& client) const;

  // Comes once for each question. A write's answer is an empty tensor.
  Verdict Judge(const Question& question,
                const absl::StatusOr<Tensor>& answer) const;

  // Reads a table that takes writes, to judge those that no lookup has met.
  Verdict Audit(const Client& client) const;

 private:
  // The ops, each with the sum of its weight and of those before it.
  using Mix = std::vector<std::pair<double, Op>>;

  static absl::StatusOr<Mix> ParseMix(const std::vector<std::string>& items);

  Workload(LoadOptions options, Mix mix, Table table, IndexSource indices)
      : options_(std::move(options)),
        mix_(std::move(mix)),
        table_(std::move(table)),
        indices_(std::move(indices)) {
    if (options_.write_share > 0)
      versions_ = std::make_unique<RowVersions>(table_.type());
  }

  // Fills in the offsets, and returns how many ids those bags hold.
  int64_t DrawBags(Question& question, Random& random) const;

  Expr ExpressRead(const Question& question) const;
  absl::Status CheckResult(const Question& question,
                           const Tensor& result) const;

  LoadOptions options_;
  Mix mix_;
  Table table_;
  IndexSource indices_;
  std::unique_ptr<RowVersions> versions_;  // Null if there are no writes.
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_WORKLOAD_H_
