#include "client/cpp/internal/private_server.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"

namespace gatherd::internal {
namespace {

constexpr std::chrono::seconds kStartTimeout{120};
constexpr std::chrono::seconds kStopTimeout{10};

// Ours, less the settings that were meant for some other server.
std::vector<std::string> Environment() {
  // Its one client may be suspended for a long time, and must lose nothing.
  std::vector<std::string> entries = {"GATHERD_STALL_TIMEOUT=86400",
                                      "GATHERD_DRAIN_TIMEOUT=0",
                                      "GATHERD_LOG_LEVEL=warn"};
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("GATHERD_"))
      entries.emplace_back(*entry);
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(
    const std::string& program) {
  // Not under TMPDIR, which may be longer than the 107 bytes of a socket's
  // path. The server removes the socket when it stops.
  const std::string address =
      absl::StrCat("unix:/tmp/gatherd-", RandomId(), ".sock");
  GATHERD_ASSIGN_OR_RETURN(
      Process process, Process::Spawn({program, "--listen", address, "--owner",
                                       absl::StrCat(getpid())},
                                      {}, Environment()));
  if (!process.ReadLine(kStartTimeout)) {
    return absl::UnavailableError(absl::StrCat(
        Quote(program), " did not start to listen; see its error output"));
  }
  return std::make_unique<PrivateServer>(std::move(process), address);
}

PrivateServer::~PrivateServer() {
  process_.Signal(SIGTERM);
  process_.AwaitExit(kStopTimeout);
}

}  // namespace gatherd::internal
