#include "base/status.h"

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace gatherd {
namespace {

constexpr absl::string_view kReasonPayload = "gatherd/reason";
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

absl::Status WithReason(Reason reason, absl::Status status) {
  const auto byte = static_cast<char>(reason);
  if (reason != Reason::kNone)
    status.SetPayload(kReasonPayload, absl::Cord(absl::string_view(&byte, 1)));
  return status;
}

Reason ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonPayload);
  return payload ? static_cast<Reason>((*payload)[0]) : Reason::kNone;
}

absl::Status InvalidKeyError(absl::string_view message) {
  return WithReason(Reason::kInvalidKey, absl::InvalidArgumentError(message));
}

bool IsInvalidKey(const absl::Status& status) {
  return ReasonOf(status) == Reason::kInvalidKey;
}

absl::Status OutOfMemoryError(absl::string_view message) {
  return WithReason(Reason::kOutOfMemory,
                    absl::ResourceExhaustedError(message));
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
  return WithReason(
      Reason::kPastLimit,
      absl::ResourceExhaustedError(absl::StrCat(
          "there are ", count, " ", what, ", but the limit is ", limit,
          flag.empty() ? "" : absl::StrCat(" (", flag, ")"))));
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
