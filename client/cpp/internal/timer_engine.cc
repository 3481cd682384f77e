#include "client/cpp/internal/timer_engine.h"

#if GATHERD_GRPC_CAN_FORK

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <thread>
#include <utility>

#include "base/mutex.h"
#include "client/cpp/internal/fork.h"
#include "grpc/event_engine/event_engine.h"

namespace gatherd::internal {
namespace {

namespace events = grpc_event_engine::experimental;

// Timers are few, so each has a thread. That leaves nothing to repair in a
// child, where the parent's timers never fire.
class TimerEngine final : public events::EventEngine {
 public:
  using Task = absl::AnyInvocable<void()>;

  TaskHandle RunAfter(Duration delay, Task task) override {
    const MutexLock lock(mutex_);
    const intptr_t id = ++last_id_;
    tasks_.emplace(id, std::move(task));
    std::thread([this, alive = shared_from_this(), delay, id] {
      std::this_thread::sleep_for(delay);
      const NoFork no_fork;
      if (Task due = Take(id)) due();
    }).detach();
    return {{id, 0}};
  }
  TaskHandle RunAfter(Duration delay, Closure* closure) override {
    return RunAfter(delay, [closure] { closure->Run(); });
  }
  void Run(Task task) override { RunAfter({}, std::move(task)); }
  void Run(Closure* closure) override { RunAfter({}, closure); }
  bool Cancel(TaskHandle handle) override {
    return Take(handle.keys[0]) != nullptr;
  }
  bool IsWorkerThread() override { return false; }

  // Only gRPC's experiments, which are off, would call these.
  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback /*on_accept*/,
      absl::AnyInvocable<void(absl::Status)> /*on_shutdown*/,
      const events::EndpointConfig& /*config*/,
      std::unique_ptr<events::MemoryAllocatorFactory> /*memory*/) override {
    std::abort();
  }
  ConnectionHandle Connect(OnConnectCallback /*on_connect*/,
                           const ResolvedAddress& /*address*/,
                           const events::EndpointConfig& /*config*/,
                           events::MemoryAllocator /*memory*/,
                           Duration /*timeout*/) override {
    std::abort();
  }
  bool CancelConnect(ConnectionHandle /*handle*/) override { std::abort(); }
  std::unique_ptr<DNSResolver> GetDNSResolver(
      const DNSResolver::ResolverOptions& /*options*/) override {
    std::abort();
  }

 private:
  // Null if it has run or been cancelled.
  Task Take(intptr_t id) {
    const MutexLock lock(mutex_);
    auto entry = tasks_.extract(id);
    return entry.empty() ? nullptr : std::move(entry.mapped());
  }

  Mutex mutex_;
  std::map<intptr_t, Task> tasks_ ABSL_GUARDED_BY(mutex_);
  intptr_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

void InstallTimerEngine() {
  events::SetEventEngineFactory([] { return std::make_unique<TimerEngine>(); });
}

}  // namespace gatherd::internal

#endif  // GATHERD_GRPC_CAN_FORK
