#include "client/cli/load/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cli/text.h"

namespace gatherd::cli {
namespace {

using absl::StatusCode;

// Those that --ops takes, in the order of the enum.
constexpr auto kOpNames = std::to_array<absl::string_view>(
    {"index-select", "index", "tril", "triu", "embedding-bag"});

constexpr std::array kRefusals{StatusCode::kOutOfRange,
                               StatusCode::kInvalidArgument,
                               StatusCode::kNotFound};

constexpr std::array kDiagonals{-2, -1, 0, 1, 2};

constexpr int64_t kMaxIds = 10'000'000;  // In one request.

bool IsLookup(Op op) { return op == Op::kIndexSelect || op == Op::kIndex; }
bool IsTriangle(Op op) { return op == Op::kTril || op == Op::kTriu; }

template <typename Items>
auto Pick(const Items& items, Random& random) {
  return items[random() % items.size()];
}

absl::Status CheckWritable(const LoadOptions& options, bool only_lookups) {
  if (!options.tensor.empty() || options.send) {
    return absl::InvalidArgumentError(
        "--write-share changes only a table that the test generates and "
        "stores, "
        "so it rules out --tensor and --send");
  }
  if (only_lookups) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--write-share mixes with index-select and index, but not with "
      "embedding-bag, tril or triu, whose results could not be checked");
}

absl::Status CheckBagSizes(const LoadOptions& options) {
  const int64_t ids =
      std::ranges::max(options.rows) * std::ranges::max(options.bag_sizes);
  if (ids <= kMaxIds) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--rows times --bag-size is ", FormatCount(ids),
                   ", but must be at most ", FormatCount(kMaxIds)));
}

}  // namespace

absl::StatusOr<Workload::Mix> Workload::ParseMix(
    const std::vector<std::string>& items) {
  Mix mix;
  double sum = 0;
  for (const absl::string_view item : items) {
    const size_t equals = item.find('=');
    const auto* name = std::ranges::find(kOpNames, item.substr(0, equals));
    double weight = 1;
    const bool parsed = equals == absl::string_view::npos ||
                        absl::SimpleAtod(item.substr(equals + 1), &weight);
    sum += weight;
    if (name == kOpNames.end() || !parsed || weight <= 0 ||
        !std::isfinite(sum)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--ops has ", Quote(item),
                       ", but takes index-select, index, embedding-bag, tril "
                       "and triu, each with an "
                       "optional =WEIGHT above 0"));
    }
    mix.emplace_back(sum, static_cast<Op>(name - kOpNames.begin()));
  }
  if (mix.empty()) return absl::InvalidArgumentError("--ops is empty");
  return mix;
}

absl::StatusOr<Workload> Workload::Prepare(const Client& client,
                                           const LoadOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(Mix mix, ParseMix(options.ops));
  const bool has_triangles =
      std::ranges::any_of(mix, IsTriangle, &Mix::value_type::second);
  const bool only_lookups =
      std::ranges::all_of(mix, IsLookup, &Mix::value_type::second);
  if (options.write_share > 0)
    GATHERD_RETURN_IF_ERROR(CheckWritable(options, only_lookups));
  if (options.has_bags()) GATHERD_RETURN_IF_ERROR(CheckBagSizes(options));
  GATHERD_ASSIGN_OR_RETURN(
      Table table,
      Table::Open(client, options,
                  has_triangles ? std::ranges::max(options.rows) : 0));
  GATHERD_ASSIGN_OR_RETURN(IndexSource indices,
                           NewIndexSource(options, table.rows()));
  return Workload(options, std::move(mix), std::move(table),
                  std::move(indices));
}

Question Workload::Draw(Random& random) const {
  const double point =
      std::uniform_real_distribution(0.0, mix_.back().first)(random);
  Question question{
      std::ranges::lower_bound(mix_, point, {}, &Mix::value_type::first)
          ->second,
      Pick(options_.rows, random)};
  if (std::bernoulli_distribution(options_.invalid_share)(random)) {
    question.op = Op::kIndexSelect;
    question.expected = Pick(kRefusals, random);
  } else if (std::bernoulli_distribution(options_.write_share)(random)) {
    question.op = Op::kAssign;
  }
  if (IsTriangle(question.op)) {
    question.rows = std::min(question.rows, table_.rows());
    question.diagonal = Pick(kDiagonals, random);
    return question;
  }
  question.ids.resize(question.op == Op::kEmbeddingBag
                          ? DrawBags(question, random)
                          : question.rows);
  indices_(question.ids, random);
  if (question.expected == StatusCode::kOutOfRange) {
    question.ids[random() % question.rows] = table_.rows();
  } else if (question.op == Op::kAssign) {
    question.values = versions_->BeginWrite(question.ids);
  } else if (versions_ != nullptr) {
    question.oldest = versions_->Oldest(question.ids);
  }
  return question;
}

int64_t Workload::DrawBags(Question& question, Random& random) const {
  int64_t ids = 0;
  question.offsets.resize(question.rows);
  for (int64_t& offset : question.offsets) {
    offset = ids;
    ids += Pick(options_.bag_sizes, random);
  }
  return ids;
}

Transaction Workload::Express(const Question& question) const {
  if (question.op != Op::kAssign) return {.exprs = {ExpressRead(question)}};
  const Tensor values{
      table_.TypeOfRows(question.rows),
      Buffer::Borrow(std::as_bytes(std::span(question.values)))};
  return {.writes = {
              {.where = table_.expr().Index({Expr(Tensor::View(question.ids))}),
               .values = values}}};
}

Expr Workload::ExpressRead(const Question& question) const {
  const Expr& data = table_.expr();
  const OpOptions options{.device = question.expected == StatusCode::kNotFound
                                        ? "cuda:9999"
                                        : options_.device};
  if (IsTriangle(question.op)) {
    const Expr top = data.Index({Slice{.stop = question.rows}}, options);
    return question.op == Op::kTril ? top.Tril(question.diagonal, options)
                                    : top.Triu(question.diagonal, options);
  }
  const Expr ids = Tensor::View(question.ids);
  if (question.op == Op::kIndex) return data.Index({ids}, options);
  if (question.op == Op::kEmbeddingBag) {
    return data.EmbeddingBag(
        {ids, Expr(Tensor::View(question.offsets)), options_.bag_mode},
        options);
  }
  const int dim = question.expected == StatusCode::kInvalidArgument
                      ? Rank(table_.type().shape)
                      : 0;
  return data.IndexSelect(dim, ids, options);
}

std::optional<RowLookup> Workload::LookupFor(Op op,
                                             const Client& client) const {
  const std::optional<RemoteTensor>& table = table_.resident();
  if (!table || !IsLookup(op)) return std::nullopt;
  return RowLookup(
      client, *table,
      op == Op::kIndex ? gatherd::Op::kIndex : gatherd::Op::kIndexSelect,
      {.device = options_.device});
}

Verdict Workload::Judge(const Question& question,
                        const absl::StatusOr<Tensor>& answer) const {
  if (question.expected != StatusCode::kOk) {
    if (answer.status().code() == question.expected) return {Verdict::kRefused};
    return {
        answer.ok() ? Verdict::kWrong : Verdict::kError,
        absl::StrCat("a request that deserved ",
                     absl::StatusCodeToString(question.expected), " got ",
                     answer.ok() ? "a result" : FormatError(answer.status()))};
  }
  if (!answer.ok()) return {Verdict::kError, FormatError(answer.status())};
  if (question.op == Op::kAssign) {
    versions_->EndWrite(question.ids);
    return {Verdict::kCorrect};
  }
  const absl::Status check = CheckResult(question, *answer);
  if (check.ok()) return {Verdict::kCorrect};
  return {Verdict::kWrong,
          absl::StrCat(kOpNames[static_cast<size_t>(question.op)], ": ",
                       check.message())};
}

absl::Status Workload::CheckResult(const Question& question,
                                   const Tensor& result) const {
  if (IsTriangle(question.op)) {
    return table_.CheckTriangle(result, question.rows, question.op == Op::kTril,
                                question.diagonal);
  }
  if (question.op == Op::kEmbeddingBag)
    return table_.CheckBags(result, question.ids, question.offsets,
                            options_.bag_mode);
  if (versions_ == nullptr) return table_.CheckRows(result, question.ids);
  GATHERD_RETURN_IF_ERROR(table_.CheckType(result, question.rows));
  return versions_->Check(result, question.ids, question.oldest);
}

Verdict Workload::Audit(const Client& client) const {
  if (versions_ == nullptr) return {};
  Question question;
  for (int64_t first = 0; first < table_.rows(); first += question.rows) {
    question.rows = std::min(table_.rows_per_scan(), table_.rows() - first);
    question.ids.resize(question.rows);
    std::ranges::iota(question.ids, first);
    question.oldest = versions_->Oldest(question.ids);
    Verdict verdict = Judge(question, client.Run(ExpressRead(question)));
    if (verdict.kind == Verdict::kCorrect) continue;
    verdict.problem.insert(0, "after the stage, ");
    return verdict;
  }
  return {};
}

}  // namespace gatherd::cli
