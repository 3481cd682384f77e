#include "client/cli/load/table.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <random>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cli/load/versions.h"
#include "client/cli/operands.h"
#include "client/cli/text.h"
#include "client/cpp/progress.h"
#include "files/tensor_file.h"

namespace gatherd::cli {
namespace {

constexpr int64_t kScanBytes = 16 << 20;

uint64_t Hash(const std::byte* data, int64_t size) {
  return absl::Hash<absl::string_view>()(
      absl::string_view(reinterpret_cast<const char*>(data), size));
}

bool IsZero(const std::byte* data, int64_t size) {
  return size == 0 ||
         (*data == std::byte{0} && std::memcmp(data, data + 1, size - 1) == 0);
}

// A wrong element, or a zero, is all but sure to differ from the right one.
absl::StatusOr<Tensor> Generate(const LoadOptions& options) {
  Shape shape(options.shape.begin(), options.shape.end());
  if (shape.empty()) shape = options.send ? Shape{64, 64} : Shape{65536, 128};
  GATHERD_ASSIGN_OR_RETURN(Tensor table, NewTensor({DType::kFloat32, shape}));
  if (!options.has_bags()) {
    RowVersions::Fill(/*position=*/0, /*version=*/0, table.values<uint32_t>());
    return table;
  }
  // As floats those bits are denormals, which some CPUs are slow to compute
  // with, and one row would have the maximum of every column.
  std::ranges::generate(
      table.values<float>(), [random = std::minstd_rand()] mutable {
        return std::uniform_real_distribution<float>(-1, 1)(random);
      });
  return table;
}

absl::StatusOr<RemoteTensor> Lodge(const Client& client, const Tensor& table,
                                   const LoadOptions& options) {
  absl::StatusOr<RemoteTensor> stored =
      client.Put(table, {.device = options.device});
  if (stored.ok()) return stored;
  const Reason reason = ReasonOf(stored.status());
  const bool forbidden =
      reason == Reason::kReplica || reason == Reason::kReadOnlyToken;
  return WithContext(forbidden ? "only --tensor NAME or --send can work here"
                               : "cannot store the table",
                     stored.status());
}

}  // namespace

absl::StatusOr<Table> Table::Open(const Client& client,
                                  const LoadOptions& options,
                                  int64_t triangle_rows) {
  if (options.tensor.empty() || HasTensorSuffix(options.tensor)) {
    GATHERD_ASSIGN_OR_RETURN(
        const Tensor local,
        options.tensor.empty() ? Generate(options) : ReadFile(options.tensor));
    Table table(local);
    if (!options.send) {
      GATHERD_ASSIGN_OR_RETURN(const RemoteTensor stored,
                               Lodge(client, local, options));
      table = Table(stored);
    }
    GATHERD_RETURN_IF_ERROR(
        table.Scan(client, &local, triangle_rows, options.has_bags()));
    return table;
  }
  if (options.send) {
    return absl::InvalidArgumentError(
        "--send needs a generated table or a file, not a resident tensor");
  }
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor resident,
                           client.Open(options.tensor));
  Table table(resident);
  GATHERD_RETURN_IF_ERROR(
      table.Scan(client, nullptr, triangle_rows, options.has_bags()));
  return table;
}

absl::Status Table::Scan(const Client& client, const Tensor* local,
                         int64_t triangle_rows, bool has_bags) {
  const auto refuse = [&](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the table is ", FormatType(type_), ", but these ops need ", words...));
  };
  const int least_rank = triangle_rows > 0 ? 2 : 1;
  if (Rank(type_.shape) < least_rank || type_.byte_size() == 0)
    return refuse("elements and a rank of at least ", least_rank);
  if (has_bags && !BagChecker::Takes(type_))
    return refuse("a matrix of float16, bfloat16, float32 or float64");
  row_bytes_ = type_.byte_size() / rows();
  const int64_t kept = has_bags ? rows() : std::min(triangle_rows, rows());
  GATHERD_ASSIGN_OR_RETURN(hashes_, NewTensor({DType::kUint64, {rows()}}));
  GATHERD_ASSIGN_OR_RETURN(first_rows_, NewTensor(TypeOfRows(kept)));

  if (local != nullptr) {
    Learn(*local, 0);
  } else {
    GATHERD_RETURN_IF_ERROR(LearnFromServer(client));
  }
  if (has_bags) {
    GATHERD_ASSIGN_OR_RETURN(bags_, BagChecker::For(first_rows_));
  }
  return absl::OkStatus();
}

void Table::Learn(const Tensor& part, int64_t first) {
  const std::byte* data = part.buffer.data();
  for (int64_t row = first; row < first + part.shape()[0]; ++row) {
    hashes_.values<uint64_t>()[row] = Hash(data, row_bytes_);
    if (row < first_rows_.shape()[0])
      std::copy_n(data, row_bytes_,
                  first_rows_.buffer.data() + row * row_bytes_);
    data += row_bytes_;
  }
}

absl::Status Table::LearnFromServer(const Client& client) {
  const auto progress = TerminalProgress();
  const int64_t step = rows_per_scan();
  for (int64_t first = 0; first < rows(); first += step) {
    const int64_t end = std::min(first + step, rows());
    GATHERD_ASSIGN_OR_RETURN(const Tensor part,
                             client.Index(expr_, {Slice{first, end}}));
    GATHERD_RETURN_IF_ERROR(CheckType(part, end - first));
    Learn(part, first);
    if (progress) progress(end * row_bytes_, type_.byte_size());
  }
  return absl::OkStatus();
}

int64_t Table::rows_per_scan() const {
  return std::max<int64_t>(kScanBytes / row_bytes_, 1);
}

TensorType Table::TypeOfRows(int64_t rows) const {
  TensorType type = type_;
  type.shape[0] = rows;
  return type;
}

absl::Status Table::CheckType(const Tensor& result, int64_t rows) const {
  const TensorType expected = TypeOfRows(rows);
  if (result.type == expected) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the result is ",
                                          FormatType(result.type), ", not ",
                                          FormatType(expected)));
}

absl::Status Table::CheckRows(const Tensor& result,
                              std::span<const int64_t> ids) const {
  GATHERD_RETURN_IF_ERROR(CheckType(result, std::ssize(ids)));
  const std::span<const uint64_t> hashes = hashes_.values<uint64_t>();
  // Otherwise each row would wait for its own cache miss.
  constexpr size_t kAhead = 16;
  for (const int64_t id : ids.first(std::min(ids.size(), kAhead)))
    __builtin_prefetch(&hashes[id]);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size()) __builtin_prefetch(&hashes[ids[i + kAhead]]);
    if (Hash(result.buffer.data() + i * row_bytes_, row_bytes_) !=
        hashes[ids[i]]) {
      return absl::DataLossError(absl::StrCat(
          "row ", i, " of the result is not row ", ids[i], " of the table"));
    }
  }
  return absl::OkStatus();
}

absl::Status Table::CheckTriangle(const Tensor& result, int64_t rows,
                                  bool lower, int64_t diagonal) const {
  GATHERD_RETURN_IF_ERROR(CheckType(result, rows));
  const int64_t height = result.shape()[Rank(result.shape()) - 2];
  const int64_t columns = result.shape().back();
  const int64_t width = WidthOf(type_.dtype);
  const int64_t line_bytes = columns * width;
  for (int64_t line = 0; line * line_bytes < rows * row_bytes_; ++line) {
    const std::byte* got = result.buffer.data() + line * line_bytes;
    const std::byte* source = first_rows_.buffer.data() + line * line_bytes;
    const int64_t left =
        width * std::clamp<int64_t>(line % height + diagonal + (lower ? 1 : 0),
                                    0, columns);
    const int64_t right = line_bytes - left;
    const bool correct =
        lower ? std::memcmp(got, source, left) == 0 && IsZero(got + left, right)
              : IsZero(got, left) &&
                    std::memcmp(got + left, source + left, right) == 0;
    if (!correct) {
      return absl::DataLossError(
          absl::StrCat("row ", line * line_bytes / row_bytes_,
                       " of the result is wrong for diagonal ", diagonal));
    }
  }
  return absl::OkStatus();
}

absl::Status Table::CheckBags(const Tensor& result,
                              std::span<const int64_t> ids,
                              std::span<const int64_t> offsets,
                              BagMode mode) const {
  GATHERD_RETURN_IF_ERROR(CheckType(result, std::ssize(offsets)));
  return bags_.Check(result, ids, offsets, mode);
}

}  // namespace gatherd::cli
