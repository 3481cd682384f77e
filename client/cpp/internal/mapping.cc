#include "client/cpp/internal/mapping.h"

#include <sys/mman.h>

#include <set>
#include <tuple>
#include <utility>

#include "base/mutex.h"
#include "client/cpp/internal/fork.h"

namespace gatherd::internal {

// A fork concerns the whole process, so this is global.
struct ForkGuard::Registry {
  static Registry& Get() {
    static auto* const kRegistry = new Registry();
    return *kRegistry;
  }

  Mutex mutex;
  std::set<ForkGuard*> guards ABSL_GUARDED_BY(mutex);
};

void ForkGuard::BeforeFork() {
  Registry& registry = Registry::Get();
  const MutexLock lock(registry.mutex);
  for (ForkGuard* guard : registry.guards) {
    // A second time would undo the writes since the first.
    if (std::exchange(guard->forked_, true)) continue;
    const auto& [memfd, memory] = guard->mapping_;
    // Nothing can be done about a failure; the block is retired either way.
    std::ignore =
        mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, memfd->get(), 0);
  }
}

bool ForkGuard::HasRoom() {
  constexpr size_t kMaxGuards = 256;
  Registry& registry = Registry::Get();
  const MutexLock lock(registry.mutex);
  return registry.guards.size() < kMaxGuards;
}

ForkGuard::ForkGuard(const Mapping& mapping) : mapping_(mapping) {
  Registry& registry = Registry::Get();
  const MutexLock lock(registry.mutex);
  registry.guards.insert(this);
}

bool ForkGuard::Lift() {
  const NoFork no_fork;
  Registry& registry = Registry::Get();
  const MutexLock lock(registry.mutex);
  registry.guards.erase(this);
  return forked_;
}

}  // namespace gatherd::internal
