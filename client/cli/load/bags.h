#ifndef GATHERD_CLIENT_CLI_LOAD_BAGS_H_
#define GATHERD_CLIENT_CLI_LOAD_BAGS_H_

#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/tensor/op.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

// Computes embedding_bag again, to check a result bit for bit. It shares no
// code with the server's kernels. Immutable.
class BagChecker {
 public:
  BagChecker() = default;  // Of no table.

  // Whether embedding_bag takes such a table.
  static bool Takes(const TensorType& table);

  // It keeps the table, and halves as float32, which is quicker to add up.
  static absl::StatusOr<BagChecker> For(const Tensor& table);

  // `result` has the table's dtype and a row for each offset. No bag is empty.
  absl::Status Check(const Tensor& result, std::span<const int64_t> ids,
                     std::span<const int64_t> offsets, BagMode mode) const;

 private:
  explicit BagChecker(Tensor table) : table_(std::move(table)) {}

  Tensor table_;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_BAGS_H_
