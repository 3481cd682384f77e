#include <poll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "kernels/tensor/status.h"
#include "server/engine/engine.h"
#include "server/flags.h"
#include "server/rpc/server.h"

namespace gatherd {
namespace {

// Must run before any thread starts, since threads inherit the signal mask.
int OpenStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

absl::Status Serve(const Flags& flags) {
  // poll ignores a descriptor of -1.
  std::array<pollfd, 2> stop{{{OpenStopSignals(), POLLIN, 0}, {-1, POLLIN, 0}}};
  if (flags.owner != 0) {
    // Not PR_SET_PDEATHSIG, which fires when the spawning thread ends.
    stop[1].fd = static_cast<int>(syscall(SYS_pidfd_open, flags.owner, 0));
    if (stop[1].fd < 0)
      return absl::ErrnoToStatus(errno, "cannot watch --owner");
  }
  umask(S_IRWXG | S_IRWXO);  // Keeps a Unix socket to its owner.

  Engine engine(flags.memory_limit);
  GATHERD_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                           Server::Start(flags.listen, engine));
  // Clients that start a private server wait for this line.
  std::cout << "gatherd listening on " << server->address() << '\n'
            << std::flush;
  while (poll(stop.data(), stop.size(), -1) < 0) {
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gatherd

int main(int argc, char** argv) {
  gatherd::Flags flags;
  if (const std::optional<int> exit_code =
          gatherd::ParseFlags(argc, argv, flags))
    return *exit_code;
  const absl::Status status = gatherd::Serve(flags);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "gatherd: " << status.message() << '\n';
  return EXIT_FAILURE;
}
