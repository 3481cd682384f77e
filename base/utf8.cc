#include "base/utf8.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace gatherd {
namespace {

// The bytes of the character that starts `text`, or 0 if none does.
size_t FirstCharacterSize(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = std::countl_one(lead);
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  uint32_t code = lead & (0x7F >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3F);
  }
  constexpr std::array<uint32_t, 3> kLeastCode = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kLeastCode[size - 2] || code > 0x10FFFF || surrogate) return 0;
  return size;
}

}  // namespace

absl::Status CheckUtf8(absl::string_view what, absl::string_view text) {
  for (size_t at = 0, size = 0; at < text.size(); at += size) {
    size = FirstCharacterSize(text.substr(at));
    if (size > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(what, " must be UTF-8, but has ",
                     absl::CHexEscape(text.substr(at, 1)), " at byte ", at));
  }
  return absl::OkStatus();
}

}  // namespace gatherd
