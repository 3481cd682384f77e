// Helpers for building and propagating absl::Status.

#ifndef GATHERD_BASE_STATUS_H_
#define GATHERD_BASE_STATUS_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gatherd {

// Returns the error `status` with "`context`: " in front of its message.
absl::Status WithContext(absl::string_view context, const absl::Status& status);

// Likewise, with `note` after its message.
absl::Status WithNote(const absl::Status& status, absl::string_view note);

// Why a request failed, where its code has several meanings. The numbers are
// those of gatherd.v1.Reason, which describes the server's.
// NOLINTNEXTLINE(readability-enum-initial-value): the gap is for new ones.
enum class Reason : uint8_t {
  kNone,
  kInvalidKey,
  kLeaseEnded,
  kSharedMemoryGone,
  kReplica,
  kOutOfMemory,
  kPastLimit,
  kShuttingDown,
  kDeviceUnavailable,
  kDeviceFault,
  kNoSuchTensor,
  kNoSuchDevice,
  kReadOnlyToken,
  kGpuBlockRefused,
  kGenerationLost,
  kWritesLost,
  kRestarted,
  kAlreadyApplied,
  kDiskFull,
  kShardUnavailable,
  kShardsDisagree,
  // These arise in the client, or in its relay.
  kClosed = 128,    // It can make no more calls.
  kNoAnswer,        // There is no connection, or it broke off during the call.
  kTlsHandshake,    // The server speaks TLS, but one side rejects the other.
  kNoLocalChannel,  // The server has not heard the call, which may take gRPC.
};

absl::Status WithReason(Reason reason, absl::Status status);
Reason ReasonOf(const absl::Status& status);

// An INVALID_ARGUMENT that blames a key, an index or a dim. Python raises these
// as IndexError, as NumPy does.
absl::Status InvalidKeyError(absl::string_view message);
bool IsInvalidKey(const absl::Status& status);

// A RESOURCE_EXHAUSTED that may pass, once other memory is freed.
absl::Status OutOfMemoryError(absl::string_view message);

// The id under which a server logged a failed request; empty if it has none.
absl::Status WithRequestId(absl::Status status, absl::string_view id);
std::string RequestIdOf(const absl::Status& status);

// RESOURCE_EXHAUSTED if there are more than `limit` of `what`, a plural.
// `flag` is the server's flag that sets the limit, if one does.
absl::Status CheckLimit(absl::string_view what, int64_t count, int64_t limit,
                        absl::string_view flag = "");

// Quotes a user's text for a message: escaped, and cut short if it is long.
std::string Quote(absl::string_view text);

}  // namespace gatherd

#define GATHERD_RETURN_IF_ERROR(expression)                             \
  if (absl::Status gatherd_status = (expression); !gatherd_status.ok()) \
  return gatherd_status

#define GATHERD_ASSIGN_OR_RETURN(target, expression) \
  GATHERD_ASSIGN_VIA_(GATHERD_UNIQUE_(__LINE__), target, expression)

#define GATHERD_PASTE_(prefix, line) prefix##line
#define GATHERD_UNIQUE_(line) GATHERD_PASTE_(gatherd_result_, line)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GATHERD_ASSIGN_VIA_(result, target, expression) \
  auto result = (expression);                           \
  if (!result.ok()) return std::move(result).status();  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // GATHERD_BASE_STATUS_H_
