#include "server/rpc/request_scope.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

LogLevel LevelOf(const absl::Status& status) {
  if (status.ok()) return LogLevel::kDebug;
  return absl::IsInternal(status) ? LogLevel::kError : LogLevel::kInfo;
}

}  // namespace

RequestScope::RequestScope(Frontend& frontend, Call& call, absl::string_view op)
    : frontend(frontend), call(call), record{.op = op} {
  // Before Authorize looks for a drain, so that one of the two sees the other.
  ++call.requests;
}

RequestScope::~RequestScope() {
  --call.requests;
  frontend.calls.NoteChange();
}

absl::Status RequestScope::Authorize() {
  GATHERD_ASSIGN_OR_RETURN(access_, frontend.tokens.Check(call.token));
  if (frontend.draining) {
    return WithReason(Reason::kShuttingDown,
                      absl::UnavailableError("the server is shutting down"));
  }
  return call.CheckPlace(frontend.options.max_streams);
}

absl::Status RequestScope::CheckMayWrite() const {
  if (access_ != Access::kWrite) {
    return WithReason(
        Reason::kReadOnlyToken,
        absl::PermissionDeniedError("the token is read-only, so it cannot "
                                    "store, write or drop tensors"));
  }
  if (!frontend.options.replica) return absl::OkStatus();
  return WithReason(
      Reason::kReplica,
      absl::FailedPreconditionError(
          "the server is one of several replicas, so it cannot store, write or "
          "drop tensors; change the files that the replicas --load, and send "
          "each SIGHUP"));
}

absl::Status RequestScope::Finish(absl::Status status) const {
  // Whichever operation the cancellation cut short, this is the cause.
  if (!status.ok() && call.stalled) status = StallError();
  const auto time = std::chrono::steady_clock::now() - start_;
  if (frontend.metrics != nullptr)
    frontend.metrics->Count(record, status.code(), time);
  const LogLevel level = LevelOf(status);
  if (status.ok() && !ShouldLog(level)) return status;
  const std::string id = absl::StrCat(absl::Hex(
      requester.id != 0 ? requester.id : RandomNumber(), absl::kZeroPad16));
  Log(level, status.ok() ? "request served" : "request failed",
      {{"request_id", id},
       {"op", std::string(record.op)},
       {"device", std::string(record.usage.device)},
       {"status", absl::StatusCodeToString(status.code())},
       {"error", std::string(status.message())},
       {"duration_us", time / std::chrono::microseconds(1)},
       {"peer", call.Peer()}});
  return WithRequestId(std::move(status), id);
}

absl::Status AuthorizeStream(Frontend& frontend, Call& call) {
  RequestScope scope(frontend, call, "open_stream");
  const absl::Status status = scope.Authorize();
  return status.ok() ? status : scope.Finish(status);
}

}  // namespace gatherd
