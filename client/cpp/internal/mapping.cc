#include "client/cpp/internal/mapping.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>
#include <set>
#include <tuple>
#include <utility>

namespace gatherd::internal {

// A fork concerns the whole process, so this is the client's one global.
struct ForkGuard::Registry {
  static Registry& Get() {
    static Registry* const kRegistry = [] {
      const auto unlock = [] { Get().mutex.unlock(); };
      pthread_atfork(BeforeFork, unlock, unlock);
      return new Registry();
    }();
    return *kRegistry;
  }

  static void BeforeFork() {
    Get().mutex.lock();
    for (ForkGuard* guard : Get().guards) {
      // A second time would undo the writes since the first.
      if (std::exchange(guard->forked_, true)) continue;
      const auto& [memfd, memory] = guard->mapping_;
      // Nothing can be done about a failure; the block is retired either way.
      std::ignore =
          mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, memfd.get(), 0);
    }
  }

  std::mutex mutex;
  std::set<ForkGuard*> guards;
};

bool ForkGuard::HasRoom() {
  constexpr size_t kMaxGuards = 256;
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  return registry.guards.size() < kMaxGuards;
}

ForkGuard::ForkGuard(const Mapping& mapping) : mapping_(mapping) {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  registry.guards.insert(this);
}

bool ForkGuard::Lift() {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  registry.guards.erase(this);
  return forked_;
}

}  // namespace gatherd::internal
