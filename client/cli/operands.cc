#include "client/cli/operands.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "client/cli/element.h"
#include "client/cli/id_list.h"
#include "files/tensor_file.h"

namespace gatherd::cli {
namespace {

bool HasFileSuffix(absl::string_view text) {
  return HasTensorSuffix(text) || HasIdListSuffix(text);
}

// Numbers or bools in nested lists.
struct Literal {
  struct Value {
    Number number;
    absl::string_view word;  // As it was typed.
  };

  std::vector<int64_t> shape;
  std::vector<Value> values;
};

bool IsBool(absl::string_view word) {
  return word == "True" || word == "False";
}

// Without a `dtype`, it is an index: positions, or a mask if it has only bools.
absl::StatusOr<Expr> ToExpr(const Literal& literal,
                            std::optional<DType> dtype) {
  const bool is_mask =
      !literal.values.empty() &&
      std::ranges::all_of(literal.values, IsBool, &Literal::Value::word);
  GATHERD_ASSIGN_OR_RETURN(
      Tensor tensor,
      NewTensor({dtype.value_or(is_mask ? DType::kBool : DType::kInt64),
                 Shape(literal.shape.begin(), literal.shape.end())}));
  for (int64_t flat = 0; const auto& [number, word] : literal.values) {
    if (!SetElement(tensor, flat++, number)) {
      return absl::InvalidArgumentError(
          absl::StrCat(word, " does not fit ", NameOf(tensor.dtype())));
    }
  }
  return Expr(std::move(tensor));
}

// Only integers and bools count, unless `any_number`.
std::optional<Number> ToNumber(absl::string_view word, bool any_number) {
  if (IsBool(word)) return word == "True" ? 1 : 0;
  if (int64_t value = 0; absl::SimpleAtoi(word, &value)) return value;
  if (!any_number) return std::nullopt;
  if (absl::int128 value = 0; absl::SimpleAtoi(word, &value))
    return static_cast<Number>(value);
  if (double value = 0; absl::SimpleAtod(word, &value)) return value;
  return std::nullopt;
}

// If `text` is the two `brackets` and what is between them, takes them off.
bool Unwrap(absl::string_view& text, absl::string_view brackets) {
  int depth = 0;
  const auto* closing = std::ranges::find_if(text, [&](char c) {
    if (c == brackets[0]) ++depth;
    if (c == brackets[1]) --depth;
    return depth == 0;
  });
  if (text.end() - closing != 1 || text[0] != brackets[0]) return false;
  text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  return true;
}

// Recursive descent. Between calls, `rest_` never starts with a space.
class Parser {
 public:
  // Given a `dtype`, literals are values of it, rather than indices.
  Parser(const Client& client, absl::string_view text,
         std::optional<DType> dtype = std::nullopt)
      : client_(client),
        dtype_(dtype),
        rest_(absl::StripAsciiWhitespace(text)) {}

  absl::StatusOr<Key> WholeKey() {
    Unwrap(rest_, "[]");
    Key key;
    for (int depth = 1; Unwrap(rest_, "()"); ++depth) {
      GATHERD_RETURN_IF_ERROR(CheckDepth(depth));
      if (rest_.empty()) return key;
    }
    do {
      GATHERD_ASSIGN_OR_RETURN(key.emplace_back(), Item());
    } while (Take(",") && !rest_.empty());
    if (!rest_.empty()) return Expected("a comma");
    return key;
  }

  absl::StatusOr<Expr> WholeLiteral() {
    GATHERD_ASSIGN_OR_RETURN(const Literal literal, Nested(/*depth=*/0));
    if (!rest_.empty()) return Expected("the end");
    return ToExpr(literal, dtype_);
  }

  // Whether a file or a name comes next, where nothing else does.
  bool AtOperand() const {
    const absl::string_view word = Word();
    if (dtype_ && ToNumber(word, /*any_number=*/true)) return false;
    return HasFileSuffix(word) ||
           (!word.empty() && (absl::ascii_isalpha(word[0]) || word[0] == '_'));
  }

 private:
  absl::StatusOr<KeyItem> Item() {
    if (absl::StartsWith(rest_, "[") || absl::StartsWith(rest_, "(")) {
      GATHERD_ASSIGN_OR_RETURN(const Literal literal, Nested(/*depth=*/0));
      return ToExpr(literal, dtype_);
    }
    if (TakeWord("...") || TakeWord("Ellipsis")) return Ellipsis{};
    if (TakeWord("True")) return KeyItem(true);
    if (TakeWord("False")) return KeyItem(false);
    const bool none = Word() == "None";
    if (!none && AtOperand()) return Operand(Word(), /*quotes=*/0);
    if (absl::StartsWith(rest_, "'") || absl::StartsWith(rest_, "\"")) {
      const size_t end = rest_.find(rest_[0], 1);
      if (end == absl::string_view::npos) return Expected("a pair of quotes");
      return Operand(rest_.substr(1, end - 1), /*quotes=*/2);
    }

    Slice slice{.start = Bound()};
    if (!Take(":")) {
      if (none) return NewAxis{};
      if (slice.start) return KeyItem(*slice.start);
      return Expected(
          "a 64-bit integer, a slice, a list, a tensor, None or \"...\"");
    }
    slice.stop = Bound();
    if (Take(":")) slice.step = Bound();
    return slice;
  }

  absl::StatusOr<Expr> Operand(absl::string_view operand, size_t quotes) {
    Skip(operand.size() + quotes);
    return OpenOperand(client_, std::string(operand));
  }

  absl::StatusOr<Literal> Nested(int depth) {
    const absl::string_view word = Word();
    if (const auto number = ToNumber(word, dtype_.has_value())) {
      Skip(word.size());
      return Literal{{}, {{*number, word}}};
    }
    const bool tuple = Take("(");
    if (!tuple && !Take("[")) {
      return Expected(
          absl::StrCat(dtype_ ? "a real number" : "a 64-bit integer",
                       ", True, False or a list"));
    }
    GATHERD_RETURN_IF_ERROR(CheckDepth(depth + 1));
    const absl::string_view closing = tuple ? ")" : "]";

    Literal list;
    int64_t length = 0;
    for (; !Take(closing); ++length) {
      GATHERD_ASSIGN_OR_RETURN(Literal item, Nested(depth + 1));
      // Without a comma, parentheses make no tuple.
      if (tuple && length == 0 && Take(closing)) return item;
      if (length > 0 && item.shape != list.shape) {
        return absl::InvalidArgumentError(absl::StrCat(
            "a list mixes items of shapes ", FormatShape(list.shape), " and ",
            FormatShape(item.shape)));
      }
      list.shape = item.shape;
      list.values.insert(list.values.end(), item.values.begin(),
                         item.values.end());
      if (!Take(",") && !absl::StartsWith(rest_, closing))
        return Expected("a comma or " + Quote(closing));
    }
    list.shape.insert(list.shape.begin(), length);
    return list;
  }

  static absl::Status CheckDepth(int depth) {
    return CheckLimit("nested lists", depth, kMaxRank);
  }

  std::optional<int64_t> Bound() {
    return TakeWord("None") ? std::nullopt : Integer();
  }

  std::optional<int64_t> Integer() {
    int64_t value = 0;
    if (!absl::SimpleAtoi(Word(), &value)) return std::nullopt;
    Skip(Word().size());
    return value;
  }

  absl::string_view Word() const {
    return rest_.substr(0, rest_.find_first_of(",:[]()'\" \t\r\n"));
  }

  bool TakeWord(absl::string_view word) { return Word() == word && Take(word); }

  bool Take(absl::string_view token) {
    if (!absl::StartsWith(rest_, token)) return false;
    Skip(token.size());
    return true;
  }

  void Skip(size_t size) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_.substr(size));
  }

  absl::Status Expected(absl::string_view what) const {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", what, " at ", rest_.empty() ? "the end" : Quote(rest_)));
  }

  const Client& client_;
  std::optional<DType> dtype_;
  absl::string_view rest_;
};

template <typename T>
absl::StatusOr<T> Blame(absl::string_view what, absl::string_view text,
                        absl::StatusOr<T> parsed) {
  if (parsed.ok()) return parsed;
  return WithContext(absl::StrCat(what, " ", Quote(text)), parsed.status());
}

// An operand or a literal, whose outer brackets may be left out.
absl::StatusOr<Expr> ParseTensor(const Client& client, absl::string_view what,
                                 absl::string_view text,
                                 std::optional<DType> dtype,
                                 bool is_list = false) {
  if (HasFileSuffix(text) || Parser(client, text, dtype).AtOperand())
    return OpenOperand(client, std::string(text));
  const bool lacks_brackets =
      (is_list || absl::StrContains(text, ',')) &&
      text.find_first_of("[(") == absl::string_view::npos;
  const std::string literal =
      lacks_brackets ? absl::StrCat("[", text, "]") : std::string(text);
  return Blame(what, text, Parser(client, literal, dtype).WholeLiteral());
}

}  // namespace

MemoryPool UnlimitedPool() {
  return MemoryPool(std::numeric_limits<int64_t>::max());
}

absl::StatusOr<Tensor> ReadFile(const std::string& path, Convention* origin) {
  if (!HasIdListSuffix(path)) {
    GATHERD_ASSIGN_OR_RETURN(NamedTensor named,
                             ReadSoleTensor(path, UnlimitedPool()));
    if (origin != nullptr) *origin = named.convention;
    return std::move(named.tensor);
  }
  GATHERD_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ReadIdList(path));
  GATHERD_ASSIGN_OR_RETURN(Tensor tensor,
                           NewTensor({DType::kInt64, {std::ssize(ids)}}));
  std::ranges::copy(ids, tensor.values<int64_t>().begin());
  return tensor;
}

absl::StatusOr<Tensor> NewTensor(TensorType type) {
  return Tensor::Allocate(std::move(type), UnlimitedPool());
}

absl::StatusOr<Expr> OpenOperand(const Client& client,
                                 const std::string& operand,
                                 Convention* origin) {
  if (HasTensorSuffix(operand)) return ReadFile(operand, origin);
  absl::StatusOr<RemoteTensor> resident = client.Open(operand);
  if (resident.ok() && origin != nullptr) *origin = resident->convention;
  if (ReasonOf(resident.status()) != Reason::kNoSuchTensor) return resident;
  if (HasIdListSuffix(operand)) return ReadFile(operand);
  if (access(operand.c_str(), F_OK) != 0) return resident;
  return WithNote(resident.status(),
                  ", and to be read as a file its name must end in .npy, "
                  ".safetensors, .txt or .csv");
}

absl::StatusOr<Key> ParseKey(const Client& client, absl::string_view text) {
  return Blame("key", text, Parser(client, text).WholeKey());
}

absl::StatusOr<Expr> ParseIndex(const Client& client, absl::string_view text) {
  return ParseTensor(client, "index", text, std::nullopt);
}

absl::StatusOr<Expr> ParseValues(const Client& client, absl::string_view text,
                                 DType dtype) {
  return ParseTensor(client, "values", text, dtype);
}

absl::StatusOr<Bags> ParseBags(const Client& client,
                               const BasicBags<std::string>& typed,
                               DType dtype) {
  const auto parse = [&](const char* what, const std::string& text,
                         std::optional<DType> values = std::nullopt) {
    return ParseTensor(client, what, text, values, /*is_list=*/true);
  };
  GATHERD_ASSIGN_OR_RETURN(Expr indices, parse("indices", typed.indices));
  Bags bags{.indices = std::move(indices),
            .mode = typed.mode,
            .include_last_offset = typed.include_last_offset,
            .padding_idx = typed.padding_idx};
  if (typed.offsets) {
    GATHERD_ASSIGN_OR_RETURN(bags.offsets, parse("offsets", *typed.offsets));
  }
  if (typed.per_sample_weights) {
    GATHERD_ASSIGN_OR_RETURN(
        bags.per_sample_weights,
        parse("weights", *typed.per_sample_weights, dtype));
  }
  return bags;
}

}  // namespace gatherd::cli
