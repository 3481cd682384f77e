#ifndef GATHERD_BASE_PROCESS_H_
#define GATHERD_BASE_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace gatherd {

// Returns a descriptor that turns readable when the process ends. Unlike
// PR_SET_PDEATHSIG, it ignores the end of the thread that spawned us.
UniqueFd WatchProcess(pid_t pid);

// Also true of one that has yet to be reaped.
bool HasEnded(pid_t pid);

// Equal for processes to which a pid means the same. Empty if that is unknown.
std::string ProcessSpace();

// Likewise for the name of an abstract socket.
std::string SocketSpace();

// Returns whether `fd` turned readable, or reached its end, in time.
bool AwaitReadable(int fd, std::chrono::milliseconds timeout);

// The same, but gives up as soon as `interrupt` is readable. A negative timeout
// is for ever.
bool AwaitReadable(int fd, int interrupt, std::chrono::milliseconds timeout);

// A child, which is killed and reaped with this object. It runs in a session of
// its own, so that a Ctrl-C in the terminal does not reach it. Thread-safe, but
// for ReadLine.
class Process {
 public:
  // The child's descriptors from 3 on are `shared`, and no others. Its
  // environment is ours, unless "NAME=value" entries are given.
  static absl::StatusOr<Process> Spawn(
      std::vector<std::string> command, std::span<const int> shared = {},
      std::optional<std::vector<std::string>> environment = std::nullopt);

  Process(Process&&) = default;
  ~Process();

  // The next line of its standard output, unless that ends or stalls first.
  std::optional<std::string> ReadLine(std::chrono::milliseconds timeout);

  void Signal(int signal) const;

  // Returns whether it ended in time.
  bool AwaitExit(std::chrono::milliseconds timeout) const {
    return AwaitReadable(watch_.get(), timeout);
  }

  // Turns readable when it ends.
  int exit_fd() const { return watch_.get(); }

  // Nothing while it runs; then the signal that ended it, or 0.
  std::optional<int> EndingSignal() const;

 private:
  Process(pid_t pid, UniqueFd output);

  pid_t pid_;  // Stays ours until the destructor reaps it.
  UniqueFd watch_;
  UniqueFd output_;
};

}  // namespace gatherd

#endif  // GATHERD_BASE_PROCESS_H_
