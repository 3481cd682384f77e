#include "client/cpp/internal/private_server.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <random>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/tensor/status.h"

namespace gatherd::internal {
namespace {

// Not under TMPDIR, which may be longer than the 107 bytes of a socket's path.
// The server removes the socket when it stops.
std::string UnusedAddress() {
  std::random_device random;
  return absl::StrFormat("unix:/tmp/gatherd-%08x%08x%08x.sock", random(),
                         random(), random());
}

absl::StatusOr<pid_t> Spawn(std::vector<std::string> command, int stdout_fd) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, stdout_fd, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  // In a session of its own, a Ctrl-C meant for one call does not stop it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  return absl::UnavailableError(
      absl::StrCat("cannot start ", Quote(command[0]), ": ",
                   std::generic_category().message(error)));
}

// Returns false if the pipe closes before a line ends.
bool SkipLine(int fd) {
  char last = 0;
  while (last != '\n' && TEMP_FAILURE_RETRY(read(fd, &last, 1)) == 1) {
  }
  return last == '\n';
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(
    const std::string& program) {
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const absl::Cleanup close_pipe = [&] { close(pipe[0]); };

  std::unique_ptr<PrivateServer> server(new PrivateServer());
  server->address_ = UnusedAddress();
  const absl::StatusOr<pid_t> pid =
      Spawn({program, "--listen", server->address_, "--owner",
             absl::StrCat(getpid())},
            pipe[1]);
  close(pipe[1]);
  GATHERD_ASSIGN_OR_RETURN(server->pid_, pid);
  if (!SkipLine(pipe[0])) {
    return absl::UnavailableError(absl::StrCat(
        Quote(program), " stopped before it listened; see its error output"));
  }
  return server;
}

PrivateServer::~PrivateServer() {
  if (pid_ == 0) return;
  kill(pid_, SIGTERM);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace gatherd::internal
