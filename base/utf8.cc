#include "base/utf8.h"

#include <cstddef>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "utf8/core.h"

namespace gatherd {

absl::Status CheckUtf8(absl::string_view what, absl::string_view text) {
  const size_t at = utf8::find_invalid(text.begin(), text.end()) - text.begin();
  if (at == text.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " must be UTF-8, but has ",
                   absl::CHexEscape(text.substr(at, 1)), " at byte ", at));
}

}  // namespace gatherd
