#include "client/cpp/internal/fork.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "base/mutex.h"
#include "client/cpp/internal/mapping.h"
#include "grpc/grpc.h"

namespace gatherd::internal {
namespace {

// A fork concerns the whole process, so these are global.
struct ForkState {
  // Busy threads must not starve a fork.
  pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  int64_t depth = 0;
};
constinit ForkState state;
constinit thread_local int holds = 0;

struct ParentsDescriptors {
  static ParentsDescriptors& Get() {
    static auto* const kDescriptors = new ParentsDescriptors();
    return *kDescriptors;
  }

  Mutex mutex;
  std::set<UniqueFd*> all ABSL_GUARDED_BY(mutex);
};

void BeforeFork() {
  pthread_rwlock_wrlock(&state.gate);
  ForkGuard::BeforeFork();
}

void InParent() { pthread_rwlock_unlock(&state.gate); }

void InChild() {
  // Threads that this process lacks may be waiting at the old one.
  state.gate = ForkState().gate;
  ++state.depth;
  ParentsDescriptors& descriptors = ParentsDescriptors::Get();
  const MutexLock lock(descriptors.mutex);
  for (UniqueFd* const fd : descriptors.all) *fd = {};
}

// gRPC mallocs and frees every byte that it receives, and glibc would give that
// memory back and fault it in again for each message. It stops once it has seen
// a large block freed. Unlike mallopt, this overrides no choice of the host's.
void LetMallocKeepBuffers() {
  void* const volatile block = std::malloc(size_t{16} << 20);
  std::free(block);
}

}  // namespace

void StartGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Never undone: gRPC's final clean-up can wait 10 s for a closing
    // connection.
    grpc_init();
    LetMallocKeepBuffers();
    pthread_atfork(BeforeFork, InParent, InChild);
  });
}

std::shared_ptr<const UniqueFd> ClosedInChildren(UniqueFd fd) {
  const NoFork no_fork;
  ParentsDescriptors& descriptors = ParentsDescriptors::Get();
  const MutexLock lock(descriptors.mutex);
  UniqueFd* const kept =
      *descriptors.all.insert(new UniqueFd(std::move(fd))).first;
  return {kept, [&descriptors](UniqueFd* closing) {
            const NoFork no_fork;
            const MutexLock lock(descriptors.mutex);
            descriptors.all.erase(closing);
            delete closing;
          }};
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
