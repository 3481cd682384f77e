#include "client/cli/text.h"

#include <array>
#include <cmath>
#include <cwchar>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace gatherd::cli {
namespace {

struct Glyph {
  size_t bytes = 1;
  int columns = -1;  // Negative if it is not printable.
};

// Needs a UTF-8 locale, without which only ASCII is printable.
Glyph FirstGlyph(absl::string_view text) {
  wchar_t c = 0;
  std::mbstate_t state{};
  const size_t bytes = std::mbrtowc(&c, text.data(), text.size(), &state);
  const bool reorders_text =
      (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
  if (bytes == 0 || bytes > text.size() || reorders_text) return {};
  return {bytes, wcwidth(c)};
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const Glyph glyph = FirstGlyph(text);
    if (glyph.columns < 0) {
      absl::StrAppendFormat(&printable, "\\x%02x",
                            static_cast<uint8_t>(text[0]));
      text.remove_prefix(1);
    } else {
      printable.append(text.data(), glyph.bytes);
      text.remove_prefix(glyph.bytes);
    }
  }
  return printable;
}

int DisplayWidth(absl::string_view text) {
  int width = 0;
  while (!text.empty()) {
    const Glyph glyph = FirstGlyph(text);
    width += glyph.columns;
    text.remove_prefix(glyph.bytes);
  }
  return width;
}

std::string FormatCount(int64_t count) {
  if (count < 1000) return absl::StrCat(count);
  return absl::StrFormat("%s,%03d", FormatCount(count / 1000), count % 1000);
}

std::string FormatNumber(double number) {
  if (number <= 0 || number >= 100) return FormatCount(std::llround(number));
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(number)));
  return absl::StrFormat("%.*f", decimals, number);
}

std::string FormatBytes(double bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return absl::StrCat(std::llround(bytes), " B");
  size_t unit = 0;
  for (bytes /= 1024; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit)
    bytes /= 1024;
  return absl::StrCat(FormatNumber(bytes), " ", kUnits[unit]);
}

std::string FormatType(const TensorType& type) {
  return absl::StrCat(NameOf(type.dtype), " ", FormatShape(type.shape));
}

std::string FormatError(const absl::Status& status) {
  const std::string id = RequestIdOf(status);
  return absl::StrCat(status.message(), " (",
                      absl::StatusCodeToString(status.code()),
                      id.empty() ? "" : ", request ", id, ")");
}

}  // namespace gatherd::cli
