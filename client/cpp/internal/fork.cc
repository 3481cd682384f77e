#include "client/cpp/internal/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/mapping.h"
#include "client/cpp/internal/timer_engine.h"
#include "grpc/fork.h"
#include "grpc/grpc.h"

// gRPC 1.51 exports this, but declares it in no installed header.
namespace grpc_core {
class Executor {  // NOLINT(misc-use-internal-linkage): gRPC defines it.
 public:
  static bool IsThreadedDefault();
};
}  // namespace grpc_core

namespace gatherd::internal {
namespace {

constexpr bool kGrpcCanFork = GATHERD_GRPC_CAN_FORK;

// A fork concerns the whole process, so this is global. The fields change only
// while `gate` is held for writing.
struct ForkState {
  // Busy threads must not starve a fork.
  pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  int64_t depth = 0;
  bool forkable = false;
  bool stopped = false;  // Whether gRPC's threads are, for the fork under way.
  bool usable = true;
};
constinit ForkState state;
constinit thread_local int holds = 0;

// gRPC reads its settings from the environment, where they must not stay for
// another copy of it, such as grpcio, to find.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, /*replace=*/1);
  }
  ~ScopedVariable() {
    if (old_) {
      setenv(name_, old_->c_str(), /*replace=*/1);
    } else {
      unsetenv(name_);
    }
  }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

void StartForkableGrpc() {
  if constexpr (kGrpcCanFork) {
    const ScopedVariable support("GRPC_ENABLE_FORK_SUPPORT", "1");
    // The epoll poller frees memory in the child that inherited objects use.
    const ScopedVariable strategy("GRPC_POLL_STRATEGY", "poll");
    // A call then watches only its own socket, so it falls to this timer to
    // connect to further replicas.
    const ScopedVariable interval("GRPC_CLIENT_CHANNEL_BACKUP_POLL_INTERVAL_MS",
                                  "100");
    // Even asking makes gRPC read the settings.
    if (grpc_is_initialized() != 0) return;
    InstallTimerEngine();
    grpc_init();
    state.forkable = true;
  }
}

std::vector<int> OpenDescriptors() {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd", ignored))
    open.push_back(std::stoi(entry.path().filename()));
  // The listing's own has closed.
  std::erase_if(open, [](int fd) { return fcntl(fd, F_GETFD) < 0; });
  return open;
}

// gRPC closes the parent's sockets, but a timer of theirs may still send a ping
// to the old number. So nothing else may ever get that number.
void RestartGrpcInChild() {
  const std::vector<int> inherited = OpenDescriptors();
  const UniqueFd filler(open("/dev/null", O_RDONLY | O_CLOEXEC));
  grpc_postfork_child();
  for (const int fd : inherited) {
    if (fcntl(fd, F_GETFD) < 0) dup3(filler.get(), fd, O_CLOEXEC);
  }
}

bool StopGrpcThreads() {
  if constexpr (kGrpcCanFork) {
    for (int tries = 0; tries < 500; ++tries) {
      // Silently does nothing while some other user of gRPC is inside it.
      grpc_prefork();
      if (!grpc_core::Executor::IsThreadedDefault()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return false;
}

void BeforeFork() {
  pthread_rwlock_wrlock(&state.gate);
  ForkGuard::BeforeFork();
  state.stopped = state.forkable && state.usable && StopGrpcThreads();
}

void InParent() {
  if (state.stopped) grpc_postfork_parent();
  pthread_rwlock_unlock(&state.gate);
}

void InChild() {
  // Threads that this process lacks may be waiting at the old one.
  state.gate = ForkState().gate;
  ++state.depth;
  state.usable = state.stopped;
  if (state.stopped) RestartGrpcInChild();
}

// gRPC mallocs and frees every byte that it receives, and glibc would give that
// memory back and fault it in again for each message. It stops once it has seen
// a large block freed. Unlike mallopt, this overrides no choice of the host's.
void LetMallocKeepBuffers() {
  void* const volatile block = std::malloc(size_t{16} << 20);
  std::free(block);
}

}  // namespace

void StartGrpc(bool forkable) {
  static std::once_flag once;
  std::call_once(once, [forkable] {
    if (forkable) StartForkableGrpc();
    // Never undone: gRPC's final clean-up can wait 10 s for a closing
    // connection.
    grpc_init();
    LetMallocKeepBuffers();
    pthread_atfork(BeforeFork, InParent, InChild);
  });
}

absl::Status CheckGrpcUsable() {
  if (state.usable) return absl::OkStatus();
  return ClosedError(absl::StrCat(
      "this process was forked after its parent had used gatherd, and gRPC ",
      GRPC_CPP_VERSION_STRING,
      " did not survive that; start processes with \"spawn\""));
}

int64_t ForkDepth() { return state.depth; }

NoFork::NoFork() {
  if (holds++ == 0) pthread_rwlock_rdlock(&state.gate);
}

NoFork::~NoFork() {
  if (--holds == 0) pthread_rwlock_unlock(&state.gate);
}

NoFork::Pause::Pause() : lifted_(std::exchange(holds, 0)) {
  if (lifted_ > 0) pthread_rwlock_unlock(&state.gate);
}

NoFork::Pause::~Pause() {
  if (lifted_ > 0) pthread_rwlock_rdlock(&state.gate);
  holds = lifted_;
}

}  // namespace gatherd::internal
