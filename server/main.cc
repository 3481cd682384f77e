#include <malloc.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "base/descriptor_limit.h"
#include "base/process.h"
#include "base/status.h"
#include "grpc/grpc.h"
#include "grpcpp/version_info.h"
#include "server/async/periodic.h"
#include "server/engine/engine.h"
#include "server/engine/loader.h"
#include "server/flags.h"
#include "server/log/log.h"
#include "server/rpc/server.h"

namespace gatherd {
namespace {

// Must run before any thread starts, since threads inherit the signal mask.
int OpenSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGHUP);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

void SetUpProcess() {
  umask(S_IRWXG | S_IRWXO);       // Keeps a Unix socket to its owner.
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go away.
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then a full disk.

  // Each tensor on a device, and each shared block, holds a descriptor.
  RaiseDescriptorLimit();

  // gRPC mallocs and frees every byte that it receives. Returning that memory
  // to the system each time would mean faulting it in again.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Debian builds Abseil with this debugging aid on, which slows gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Newer releases would pass each request between threads of their own, which
  // triples the work of a small call.
  if constexpr (GRPC_CPP_VERSION_MINOR > 51)
    setenv("GRPC_EXPERIMENTS", "-event_engine_listener", /*replace=*/0);
  // Never undone: gRPC's final clean-up can wait 10 s for a closing connection.
  grpc_init();
}

// Returns the next signal. The owner's end counts as SIGTERM.
uint32_t AwaitSignal(const UniqueFd& signals, const UniqueFd& owner) {
  // poll ignores a descriptor of -1.
  std::array<pollfd, 2> watched{
      {{signals.get(), POLLIN, 0}, {owner.get(), POLLIN, 0}}};
  TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1));
  signalfd_siginfo info{};
  return read(signals.get(), &info, sizeof(info)) > 0 ? info.ssi_signo
                                                      : SIGTERM;
}

void LogReload(const char* what, const absl::Status& status) {
  if (status.ok()) return;
  Log(LogLevel::kError, absl::StrCat("keeping the old ", what),
      {{"error", std::string(status.message())}});
}

absl::Status Serve(const Flags& flags, const UniqueFd& signals) {
  const UniqueFd owner =
      flags.owner == 0 ? UniqueFd() : WatchProcess(flags.owner);
  if (flags.owner != 0 && !owner.valid())
    return absl::ErrnoToStatus(errno, "cannot watch --owner");

  // The pool takes the arenas' idle blocks back before it refuses anybody.
  std::unique_ptr<Arenas> arenas;
  const MemoryPool pool(flags.limits.memory,
                        [&] { arenas->Trim(std::chrono::seconds(0)); });
  arenas = std::make_unique<Arenas>(pool, flags.limits.shared_memory);
  Engine engine{flags.limits, pool, [&] { return arenas->IdleBytes(); }};
  // Clients give shared memory back without a call, so only this sees it.
  const Periodic trimmer(std::chrono::seconds(1), [&] {
    arenas->Trim(/*age=*/std::chrono::seconds(10));
    engine.admission.Reconsider();
  });
  Log(LogLevel::kInfo, "starting",
      {{"threads", flags.limits.threads},
       {"memory_limit", flags.limits.memory}});
  GATHERD_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                           Server::Create(flags.server, engine, *arenas));
  GATHERD_RETURN_IF_ERROR(engine.devices.Discover(
      flags.workers, {.memory_limit = flags.device_memory_limit,
                      .watchdog = flags.device_timeout}));
  if (!flags.data_dir.empty()) {
    const absl::Status opened =
        engine.committer.OpenFolder(flags.data_dir, engine.devices);
    if (!opened.ok())
      return WithContext("--data-dir " + flags.data_dir, opened);
  }
  Loader loader(engine, flags.files);
  GATHERD_RETURN_IF_ERROR(loader.Load());
  GATHERD_ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                           server->Listen());
  // Clients that start a private server wait for this line.
  std::cout << "gatherd listening on " << absl::StrJoin(addresses, " ") << '\n'
            << std::flush;

  while (AwaitSignal(signals, owner) == SIGHUP) {
    LogReload("tokens", server->ReloadTokens());
    LogReload("certificates", server->ReloadCertificates());
    LogReload("tensors", loader.Load());
    Log(LogLevel::kInfo, "reload finished");
  }
  Log(LogLevel::kInfo, "draining");
  server->Drain();
  return engine.committer.CloseFolder();
}

int Run(const Flags& flags) {
  const UniqueFd signals(OpenSignals());
  SetUpProcess();
  StartLog(flags.log_level);
  const absl::Status status = Serve(flags, signals);
  const int exit_code = status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
  FinishLog(
      status.ok() ? "" : absl::StrCat("gatherd: ", status.message(), "\n"),
      exit_code);
  return exit_code;
}

}  // namespace
}  // namespace gatherd

int main(int argc, char** argv) {
  gatherd::Flags flags;
  if (const std::optional<int> exit_code =
          gatherd::ParseFlags(argc, argv, flags))
    return *exit_code;
  return gatherd::Run(flags);
}
