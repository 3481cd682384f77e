// Reads tensors and keys as they are typed on a command line.

#ifndef GATHERD_CLIENT_CLI_OPERANDS_H_
#define GATHERD_CLIENT_CLI_OPERANDS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/client.h"

namespace gatherd::cli {

MemoryPool UnlimitedPool();

// These two allocate from such a pool.
absl::StatusOr<Tensor> ReadFile(const std::string& path,
                                Convention* origin = nullptr);
absl::StatusOr<Tensor> NewTensor(TensorType type);

// A tensor file, or else a resident tensor, or else a list of ids in a file.
// If it says which library it came from, that goes into `origin`.
absl::StatusOr<Expr> OpenOperand(const Client& client,
                                 const std::string& operand,
                                 Convention* origin = nullptr);

// Parses a NumPy key, such as "[1, ::2, ..., None, [0, 2], mask.npy]". Brackets
// around all of it are those of the subscript, and may be left out.
absl::StatusOr<Key> ParseKey(const Client& client, absl::string_view text);

// Parses an index: "3", "0,2", "[0, 2]" or an operand.
absl::StatusOr<Expr> ParseIndex(const Client& client, absl::string_view text);

// Parses values to write: an operand, or numbers that become `dtype`, such as
// "0.5", "1,2" or "[[True], [False]]".
absl::StatusOr<Expr> ParseValues(const Client& client, absl::string_view text,
                                 DType dtype);

// Parses the arrays of embedding_bag, in which one number is a list of one.
// Typed weights become the table's `dtype`.
absl::StatusOr<Bags> ParseBags(const Client& client,
                               const BasicBags<std::string>& typed,
                               DType dtype);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_OPERANDS_H_
