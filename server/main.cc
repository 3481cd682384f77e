#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "base/process.h"
#include "base/status.h"
#include "grpc/grpc.h"
#include "server/engine/engine.h"
#include "server/flags.h"
#include "server/rpc/server.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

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

void SetUpProcess() {
  umask(S_IRWXG | S_IRWXO);  // Keeps a Unix socket to its owner.
  spdlog::set_default_logger(spdlog::stderr_logger_mt("gatherd"));

  // Each tensor on a device, and each shared block, holds a descriptor.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  // gRPC mallocs and frees every byte that it receives. Returning that memory
  // to the system each time would mean faulting it in again.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Debian builds Abseil with this debugging aid on, which slows gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Never undone: gRPC's final clean-up can wait 10 s for a closing connection.
  grpc_init();
}

absl::Status Serve(const Flags& flags) {
  const UniqueFd signals(OpenStopSignals());
  const UniqueFd owner =
      flags.owner == 0 ? UniqueFd() : WatchProcess(flags.owner);
  if (flags.owner != 0 && !owner.valid())
    return absl::ErrnoToStatus(errno, "cannot watch --owner");
  SetUpProcess();

  Engine engine(flags.memory_limit, flags.shared_memory_limit);
  const std::chrono::milliseconds watchdog(
      std::llround(1000 * flags.device_timeout_seconds));
  GATHERD_RETURN_IF_ERROR(engine.devices.Discover(
      flags.workers,
      {.memory_limit = flags.device_memory_limit, .watchdog = watchdog}));
  GATHERD_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                           Server::Start(flags.listen, engine));
  // Clients that start a private server wait for this line.
  std::cout << "gatherd listening on " << server->address() << '\n'
            << std::flush;
  // poll ignores a descriptor of -1.
  std::array<pollfd, 2> stop{
      {{signals.get(), POLLIN, 0}, {owner.get(), POLLIN, 0}}};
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
