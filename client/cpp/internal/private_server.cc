#include "client/cpp/internal/private_server.h"

#include <chrono>
#include <csignal>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace gatherd::internal {
namespace {

constexpr std::chrono::seconds kStartTimeout{120};
constexpr std::chrono::seconds kStopTimeout{10};

// Not under TMPDIR, which may be longer than the 107 bytes of a socket's path.
// The server removes the socket when it stops.
std::string UnusedAddress() {
  std::random_device random;
  return absl::StrFormat("unix:/tmp/gatherd-%08x%08x%08x.sock", random(),
                         random(), random());
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(
    const std::string& program) {
  const std::string address = UnusedAddress();
  GATHERD_ASSIGN_OR_RETURN(
      Process process, Process::Spawn({program, "--listen", address, "--owner",
                                       absl::StrCat(getpid())}));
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
