// The simulated NPUs behind the stand-in libraries. Thread-safe. Nothing here
// is shared with kernels/ascend, so that a wrong declaration there shows.

#ifndef GATHERD_TESTS_STANDINS_ASCEND_MACHINE_H_
#define GATHERD_TESTS_STANDINS_ASCEND_MACHINE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tests/standins/faults.h"

namespace gatherd::standin::cann {

inline constexpr int kBadParameter = 107000;
inline constexpr int kNoContext = 107002;
inline constexpr int kOutOfMemory = 207001;
inline constexpr int kVectorCoreFault = 507035;

// For Enter, in a call that ignores recoverable faults.
inline constexpr int kCannotFail = 0;

inline constexpr int64_t kDeviceBytes = int64_t{32} << 30;

using Numbers = std::vector<int64_t>;

inline void Require(bool holds, const char* rule) {
  if (!holds) Violation(rule);
}

struct Device {
  explicit Device(int ordinal) : faults("npu:" + std::to_string(ordinal)) {}

  void Count(Counter counter, int64_t amount = 1) {
    faults.counter(counter) += amount;
  }

  FaultInjector faults;
  std::atomic<bool> lost = false;  // No new context or reset brings it back.
  std::atomic<int> references = 0;
  std::atomic<int> contexts = 0;        // Those created explicitly.
  std::atomic<int64_t> bytes_used = 0;  // In whole pages.

  // Set by tests: what other processes hold, and what each operator asks for
  // beyond its usual workspace.
  std::atomic<int64_t> bytes_of_others = 0;
  std::atomic<int64_t> extra_workspace = 0;
};

struct Context {
  Device* device = nullptr;
  std::atomic<bool> alive = true;
  std::atomic<int> streams = 0;
};

struct Block;

// Device memory as the machine sees it. It may not be freed while this lives.
struct Region {
  std::shared_ptr<Block> block;
  std::span<std::byte> bytes;
};

struct Task {
  std::vector<Region> regions;  // The first is the output.
  std::function<bool()> run;    // False for a kernel that faults.
};

struct Stream {
  std::shared_ptr<Context> context;
  std::mutex mutex;
  std::vector<Task> tasks;
  bool has_failure_mode = false;
};

// Handles are never reused, so a stale one is always caught.
enum class Kind : uint8_t { kContext, kStream, kTensor, kList, kExecutor };
void* AddHandle(Kind kind, std::shared_ptr<void> object);
std::shared_ptr<void> FindHandle(Kind kind, const void* handle);
void RemoveHandle(Kind kind, const void* handle);

template <typename T>
std::shared_ptr<T> Find(Kind kind, const void* handle) {
  return std::static_pointer_cast<T>(FindHandle(kind, handle));
}

// Whether aclInit has been called since aclFinalize.
std::atomic<bool>& Initialized();
void RequireDevicesReset(const char* rule);

int DeviceCount();
Device* FindDevice(int ordinal);  // Null if there is none.

struct ThreadState {
  std::shared_ptr<Context> context;
  int last_error = 0;
  std::string message;  // Piles up until it is read.
  std::string message_read;
  std::vector<std::string>* trace = nullptr;  // Set by a test.
};
ThreadState& ThisThread();

// Null if the thread has no live context.
Device* CurrentDevice();

// Records an error for this thread, and returns `code`.
int Fail(int code);

// Starts a vendor call: traces it with `arguments`, and injects the device's
// faults, a recoverable one as the code `recoverable`. Returns 0 to go on.
int Enter(const char* name, int recoverable, const Numbers& arguments = {},
          Device* device = CurrentDevice());

// Starts a call that precedes the choice of a device. Returns CODE if the
// variable GATHERD_STANDIN_NPU_FAILURE is "`name`:CODE", and otherwise 0.
int EnterWithoutDevice(const std::string& name);

// Device addresses are not valid on the host. Fresh memory holds garbage.
void* AllocateOnDevice(size_t size);  // Null if the device is full.
void FreeOnDevice(const void* address);
bool IsOnDevice(const void* address);
Region Resolve(const void* address, size_t size);
void Scribble(std::span<std::byte> bytes);

// Work waits in its stream until Drain.
int Submit(const void* stream, Task task);
int Drain(Stream& stream);

// For tests: what exists now, and a way to recover as a new process would.
int64_t CountHandles(Kind kind);
void PowerCycle();

}  // namespace gatherd::standin::cann

#endif  // GATHERD_TESTS_STANDINS_ASCEND_MACHINE_H_
