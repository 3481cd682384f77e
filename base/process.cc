#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

// The null-terminated list that exec takes.
std::vector<char*> PointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t n = 0; n < strings.size(); ++n) pointers[n] = strings[n].data();
  return pointers;
}

// Returns an errno. `files` become the child's standard output and then 3, 4,
// ...
int SpawnWith(std::vector<std::string>& command, const std::vector<int>& files,
              char* const* environment, pid_t& pid) {
  const auto first_unused = static_cast<int>(STDERR_FILENO + files.size());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Moved out of the way first, or one dup2 could overwrite the next one's
  // source.
  std::vector<UniqueFd> copies;
  for (int n = 0; n < std::ssize(files); ++n) {
    const UniqueFd& copy =
        copies.emplace_back(fcntl(files[n], F_DUPFD_CLOEXEC, first_unused));
    posix_spawn_file_actions_adddup2(
        &actions, copy.get(), n == 0 ? STDOUT_FILENO : STDERR_FILENO + n);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, first_unused);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  const int error =
      posix_spawnp(&pid, command[0].c_str(), &actions, &attributes,
                   PointersTo(command).data(), environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

std::string NameOfSpace(const char* path) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat space{};
  if (boot.empty() || stat(path, &space) != 0) return "";
  return absl::StrCat(boot, space.st_ino);
}

absl::Status CannotStart(const std::string& program, int error) {
  return absl::UnavailableError(
      absl::StrCat("cannot start ", Quote(program), ": ",
                   std::generic_category().message(error)));
}

}  // namespace

UniqueFd WatchProcess(pid_t pid) {
  return UniqueFd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

bool HasEnded(pid_t pid) {
  const UniqueFd watch = WatchProcess(pid);
  return watch.valid() ? AwaitReadable(watch.get(), {}) : errno == ESRCH;
}

std::string ProcessSpace() { return NameOfSpace("/proc/self/ns/pid"); }

std::string SocketSpace() { return NameOfSpace("/proc/self/ns/net"); }

bool AwaitReadable(int fd, std::chrono::milliseconds timeout) {
  return AwaitReadable(fd, /*interrupt=*/-1, timeout);  // poll ignores a -1.
}

bool AwaitReadable(int fd, int interrupt, std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> watched{{{fd, POLLIN, 0}, {interrupt, POLLIN, 0}}};
  TEMP_FAILURE_RETRY(
      poll(watched.data(), watched.size(), static_cast<int>(timeout.count())));
  return watched[0].revents != 0;
}

absl::StatusOr<Process> Process::Spawn(
    std::vector<std::string> command, std::span<const int> shared,
    std::optional<std::vector<std::string>> environment) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return CannotStart(command[0], errno);
  UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  std::vector<int> files = {writer.get()};
  files.insert(files.end(), shared.begin(), shared.end());
  pid_t pid = 0;
  const int error =
      SpawnWith(command, files,
                environment ? PointersTo(*environment).data() : environ, pid);
  if (error != 0) return CannotStart(command[0], error);
  Process process(pid, std::move(reader));
  if (!process.watch_.valid()) return CannotStart(command[0], errno);
  return process;
}

Process::Process(pid_t pid, UniqueFd output)
    : pid_(pid), watch_(WatchProcess(pid)), output_(std::move(output)) {}

Process::~Process() {
  if (!output_.valid()) return;  // Moved from.
  Signal(SIGKILL);
  // One that is stuck in the kernel is left behind.
  if (!AwaitExit(std::chrono::seconds(10))) return;
  // This blocks, since a traced process goes to its tracer first.
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

std::optional<std::string> Process::ReadLine(
    std::chrono::milliseconds timeout) {
  std::string line;
  for (char next = 0; AwaitReadable(output_.get(), timeout) &&
                      read(output_.get(), &next, 1) == 1;
       line += next) {
    if (next == '\n') return line;
  }
  return std::nullopt;
}

void Process::Signal(int signal) const { kill(pid_, signal); }

std::optional<int> Process::EndingSignal() const {
  siginfo_t end{};
  waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT);
  if (end.si_pid == 0) return std::nullopt;
  return end.si_code == CLD_EXITED ? 0 : end.si_status;
}

}  // namespace gatherd
