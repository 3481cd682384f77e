#include <clocale>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/printer.h"
#include "client/relay/serve.h"

namespace gatherd::cli {
namespace {

// docs/gatherctl.md lists these.
int ExitCodeFor(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return kUsageExitCode;
    case absl::StatusCode::kNotFound:
      return 3;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return 4;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return 5;
    case absl::StatusCode::kCancelled:
      return 130;
    default:
      return 1;
  }
}

int Run(const Flags& flags) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // For Printable.
  const std::unique_ptr<Printer> printer =
      flags.json ? NewJsonPrinter() : NewTextPrinter();
  absl::Status status = RunCommand(flags, *printer);
  if (!std::cout.flush())
    status.Update(absl::DataLossError("cannot write to stdout"));
  if (!status.ok()) printer->Error(status);
  return ExitCodeFor(status.code());
}

}  // namespace
}  // namespace gatherd::cli

int main(int argc, char** argv) {
  // Debian builds Abseil with this debugging aid on, which slows gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (argc == 2 && std::string_view(argv[1]) == "--relay") {
    const absl::Status status = gatherd::ServeAsRelay();
    std::cerr << "gatherctl: " << status.message() << '\n';
    return gatherd::cli::kUsageExitCode;
  }
  gatherd::cli::Flags flags;
  if (const std::optional<int> exit_code =
          gatherd::cli::ParseFlags(argc, argv, flags))
    return *exit_code;
  // OpenSSL's clean-up must not run while gRPC still has connections.
  std::_Exit(gatherd::cli::Run(flags));
}
