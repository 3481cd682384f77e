#include "files/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace gatherd {
namespace {

struct NpyCode {
  absl::string_view code;
  DType dtype;
};

constexpr auto kNpyCodes = std::to_array<NpyCode>({
    {"b1", DType::kBool},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUint8},
    {"u2", DType::kUint16},
    {"u4", DType::kUint32},
    {"u8", DType::kUint64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64},
    {"c16", DType::kComplex128},
});

// What a type code that is not among those above stands for.
absl::string_view DescribeUnsupported(absl::string_view code) {
  if (code == "V1" || code == "V2" || code == "f1") {
    return "raw bytes, as numpy.save writes bfloat16 and float8 without saying "
           "which; save those as .safetensors";
  }
  if (code == "f12" || code == "f16") return "longdouble";
  if (code == "c24" || code == "c32") return "clongdouble";
  switch (code.empty() ? '\0' : code.front()) {
    case 'O':
      return "object";
    case 'S':
    case 'U':
      return "string";
    case 'M':
      return "datetime64";
    case 'm':
      return "timedelta64";
    case 'V':
      return "raw bytes";
    default:
      return "unknown";
  }
}

class Parser {
 public:
  explicit Parser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() && {
    GATHERD_RETURN_IF_ERROR(ParseList("{", &Parser::ParseEntry, "}"));
    SkipSpace();
    if (!rest_.empty()) return Expected("its end");
    for (const absl::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys_.contains(key))
        return absl::InvalidArgumentError(
            absl::StrCat("the header lacks ", Quote(key)));
    }
    return std::move(header_);
  }

 private:
  void SkipSpace() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  bool Take(absl::string_view token) {
    SkipSpace();
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::Status Expected(absl::string_view what) const {
    return absl::InvalidArgumentError(
        absl::StrCat("the header is malformed: expected ", what, " at ",
                     Quote(absl::StripAsciiWhitespace(rest_))));
  }

  // Items between brackets, with commas between them and perhaps after.
  absl::Status ParseList(absl::string_view open,
                         absl::Status (Parser::*parse_item)(),
                         absl::string_view close) {
    if (!Take(open)) return Expected(open);
    while (!Take(close)) {
      GATHERD_RETURN_IF_ERROR((this->*parse_item)());
      if (!Take(",")) return Take(close) ? absl::OkStatus() : Expected(close);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<absl::string_view> ParseString() {
    Take("u");  // Python 2's mark of Unicode.
    for (const absl::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const absl::string_view text = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(text.size());
      if (Take(quote)) return text;
    }
    return Expected("a string");
  }

  absl::Status ParseEntry() {
    GATHERD_ASSIGN_OR_RETURN(const absl::string_view key, ParseString());
    if (!Take(":")) return Expected(":");
    if (!keys_.insert(key).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("the header repeats ", Quote(key)));
    }
    if (key == "descr") return ParseDescr();
    if (key == "fortran_order") return ParseOrder();
    if (key == "shape") return ParseList("(", &Parser::ParseExtent, ")");
    return absl::InvalidArgumentError(
        absl::StrCat("the header has the unknown key ", Quote(key)));
  }

  absl::Status ParseDescr() {
    if (Take("[") || Take("("))
      return absl::UnimplementedError("a structured dtype is not supported");
    GATHERD_ASSIGN_OR_RETURN(const absl::string_view descr, ParseString());
    const bool has_order =
        !descr.empty() && absl::StrContains("<>|=", descr.front());
    const absl::string_view code = descr.substr(has_order ? 1 : 0);
    const auto* found = std::ranges::find(kNpyCodes, code, &NpyCode::code);
    if (found == kNpyCodes.end()) {
      return absl::UnimplementedError(absl::StrCat("dtype ", Quote(descr),
                                                   " is not supported: it is ",
                                                   DescribeUnsupported(code)));
    }
    header_.type.dtype = found->dtype;
    header_.big_endian = descr.front() == '>';
    return absl::OkStatus();
  }

  absl::Status ParseOrder() {
    header_.fortran_order = Take("True");
    if (header_.fortran_order || Take("False")) return absl::OkStatus();
    return Expected("True or False");
  }

  absl::Status ParseExtent() {
    SkipSpace();
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(),
                        header_.type.shape.emplace_back());
    if (error != std::errc()) return Expected("a 64-bit integer");
    rest_.remove_prefix(end - rest_.data());
    Take("L");  // Python 2's mark of a long.
    return absl::OkStatus();
  }

  absl::string_view rest_;
  std::set<absl::string_view> keys_;
  NpyHeader header_;
};

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view text) {
  return Parser(text).Parse();
}

absl::StatusOr<std::string> FormatNpyHeader(const TensorType& type) {
  const auto* found = std::ranges::find(kNpyCodes, type.dtype, &NpyCode::dtype);
  if (found == kNpyCodes.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a .npy file cannot hold ", NameOf(type.dtype),
                     "; write a .safetensors file instead"));
  }
  return absl::StrCat(
      "{'descr': '", WidthOf(type.dtype) == 1 ? "|" : "<", found->code,
      "', 'fortran_order': False, 'shape': ", FormatShape(type.shape), ", }");
}

}  // namespace gatherd
