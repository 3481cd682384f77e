#include "client/cli/id_list.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text_file.h"

namespace gatherd::cli {
namespace {

constexpr size_t kMaxMebibytes = 1024;

std::optional<int64_t> ParseId(absl::string_view word) {
  if (int64_t id = 0; absl::SimpleAtoi(word, &id)) return id;
  // numpy.savetxt writes 7.000000000000000000e+00, and pandas 7.0. But 7.000
  // may be seven thousand, and a spreadsheet's 1.23457E+11 has lost digits.
  const size_t point = word.find('.');
  const size_t exponent = word.find_first_of("eE");
  const bool exact = exponent == absl::string_view::npos
                         ? absl::EndsWith(word, ".0")
                         : point < exponent && exponent - point > 16;
  double number = 0;
  if (exact && absl::SimpleAtod(word, &number) && std::abs(number) < 0x1p53 &&
      number == std::trunc(number))
    return static_cast<int64_t>(number);
  return std::nullopt;
}

bool IsHeading(absl::string_view field) {
  // "nan" and "True" are values, though not ids.
  double number = 0;
  bool flag = false;
  return !field.empty() && absl::ascii_isalpha(field[0]) &&
         !absl::SimpleAtod(field, &number) && !absl::SimpleAtob(field, &flag);
}

// Keeps empty fields, so that a missing id is noticed and shifts no others.
std::vector<absl::string_view> FieldsOf(absl::string_view line) {
  const auto trim = [](absl::string_view text, const char* around) {
    text.remove_prefix(std::min(text.find_first_not_of(around), text.size()));
    return text.substr(0, text.find_last_not_of(around) + 1);
  };
  // A spreadsheet's errors, such as #N/A, start with that sign too.
  if (absl::StartsWith(line, "# ")) return {};
  line = absl::StripSuffix(trim(line, " \r[]"), ",");
  if (line.empty()) return {};
  std::vector<absl::string_view> fields =
      absl::StrSplit(line, absl::ByAnyChar(",;\t"));
  for (absl::string_view& field : fields) field = trim(field, " \"");
  if (fields.size() > 1 || IsHeading(fields[0]) || fields[0].empty())
    return fields;
  return absl::StrSplit(fields[0], ' ', absl::SkipEmpty());
}

absl::StatusOr<std::vector<int64_t>> ParseIdList(absl::string_view text) {
  if (absl::StrContains(text, '\0'))
    return absl::InvalidArgumentError("it is not UTF-8 text; save it as that");
  std::vector<int64_t> ids;
  int64_t rows = 0;
  bool several_columns = false;
  for (int64_t number = 1;
       const absl::string_view line : absl::StrSplit(text, '\n')) {
    const auto error = [number = number++](const auto&... words) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number, ": ", words...));
    };
    const std::vector<absl::string_view> fields = FieldsOf(line);
    if (fields.empty()) continue;
    // Of a table's several columns, most likely only one has the ids.
    several_columns |= fields.size() > 1;
    if (++rows > 1 && several_columns)
      return error("the ids must be one to a line, or all on one line");
    if (rows == 1 && std::ranges::all_of(fields, IsHeading)) continue;
    for (const absl::string_view field : fields) {
      const std::optional<int64_t> id = ParseId(field);
      if (!id) return error(Quote(field), " is not a 64-bit integer");
      ids.push_back(*id);
    }
  }
  if (rows == 0 || !ids.empty()) return ids;
  return absl::InvalidArgumentError("it has words, but no ids");
}

}  // namespace

bool HasIdListSuffix(absl::string_view path) {
  return absl::EndsWithIgnoreCase(path, ".txt") ||
         absl::EndsWithIgnoreCase(path, ".csv");
}

absl::StatusOr<std::vector<int64_t>> ReadIdList(const std::string& path) {
  GATHERD_ASSIGN_OR_RETURN(const std::string text,
                           ReadTextFile(path, kMaxMebibytes));
  absl::StatusOr<std::vector<int64_t>> ids = ParseIdList(text);
  return ids.ok() ? std::move(ids) : WithContext(path, ids.status());
}

}  // namespace gatherd::cli
