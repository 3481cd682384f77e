#ifndef GATHERD_CLIENT_CLI_LOAD_TABLE_H_
#define GATHERD_CLIENT_CLI_LOAD_TABLE_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "client/cli/load/bags.h"
#include "client/cli/load/options.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

// The tensor that a load test reads, and what is needed to check any result: a
// hash of each row, and the first rows themselves. So a resident table is never
// whole in this process, unless there are bags. Immutable: RowVersions follows
// any writes.
class Table {
 public:
  // Generates it, reads its file, or scans a resident one. What it stores on
  // the server has no name, so that it ends with this process. The first
  // `triangle_rows` rows can be used for triangles.
  static absl::StatusOr<Table> Open(const Client& client,
                                    const LoadOptions& options,
                                    int64_t triangle_rows);

  const Expr& expr() const { return expr_; }
  const std::optional<RemoteTensor>& resident() const { return resident_; }
  const TensorType& type() const { return type_; }
  int64_t rows() const { return type_.shape[0]; }

  // The type of that many rows, and whether `result` has it.
  TensorType TypeOfRows(int64_t rows) const;
  absl::Status CheckType(const Tensor& result, int64_t rows) const;

  // How many rows to read at a time, to go through all of them.
  int64_t rows_per_scan() const;

  // Whether `result` is table[ids], where none is negative.
  absl::Status CheckRows(const Tensor& result,
                         std::span<const int64_t> ids) const;

  // Whether `result` is the lower or upper triangle of table[:rows].
  absl::Status CheckTriangle(const Tensor& result, int64_t rows, bool lower,
                             int64_t diagonal) const;

  // Whether `result` is the embedding_bag of these, where no bag is empty.
  absl::Status CheckBags(const Tensor& result, std::span<const int64_t> ids,
                         std::span<const int64_t> offsets, BagMode mode) const;

 private:
  explicit Table(const Tensor& sent) : expr_(sent), type_(sent.type) {}
  explicit Table(const RemoteTensor& resident)
      : expr_(resident), resident_(resident), type_(resident.type) {}

  // Looks at all the rows. `local` holds them, unless it is null.
  absl::Status Scan(const Client& client, const Tensor* local,
                    int64_t triangle_rows, bool has_bags);
  void Learn(const Tensor& part, int64_t first);  // Rows from `first` on.
  absl::Status LearnFromServer(const Client& client);

  Expr expr_;
  std::optional<RemoteTensor> resident_;
  TensorType type_;
  int64_t row_bytes_ = 0;
  Tensor hashes_;
  Tensor first_rows_;
  BagChecker bags_;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_TABLE_H_
