#include "base/status.h"

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace gatherd {
namespace {

constexpr absl::string_view kInvalidKeyPayload = "gatherd/invalid-key";
constexpr absl::string_view kRequestIdPayload = "gatherd/request-id";

absl::Status WithMessage(const absl::Status& status,
                         absl::string_view message) {
  absl::Status result(status.code(), message);
  status.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    result.SetPayload(type, payload);
  });
  return result;
}

}  // namespace

absl::Status WithContext(absl::string_view context,
                         const absl::Status& status) {
  return WithMessage(status, absl::StrCat(context, ": ", status.message()));
}

absl::Status WithNote(const absl::Status& status, absl::string_view note) {
  return WithMessage(status, absl::StrCat(status.message(), note));
}

absl::Status InvalidKeyError(absl::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kInvalidKeyPayload, absl::Cord());
  return status;
}

bool IsInvalidKey(const absl::Status& status) {
  return status.GetPayload(kInvalidKeyPayload).has_value();
}

absl::Status WithRequestId(absl::Status status, absl::string_view id) {
  if (!id.empty()) status.SetPayload(kRequestIdPayload, absl::Cord(id));
  return status;
}

std::string RequestIdOf(const absl::Status& status) {
  return std::string(
      status.GetPayload(kRequestIdPayload).value_or(absl::Cord()));
}

absl::Status CheckLimit(absl::string_view what, int64_t count, int64_t limit,
                        absl::string_view flag) {
  if (count <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("there are ", count, " ", what, ", but the limit is ", limit,
                   flag.empty() ? "" : absl::StrCat(" (", flag, ")")));
}

std::string Quote(absl::string_view text) {
  constexpr size_t kMaxBytes = 128;
  size_t length = std::min(text.size(), kMaxBytes);
  // A cut inside a character would make the message invalid UTF-8.
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80)
    --length;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.substr(0, length)),
                      length < text.size() ? "...\"" : "\"");
}

}  // namespace gatherd
