#include "tests/standins/ascend/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <map>
#include <string_view>

namespace gatherd::standin::cann {

namespace {

constexpr size_t kHugePage = 2 << 20;

size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// What a 910B takes for `size` bytes under the policy "huge pages first".
int64_t BytesTaken(size_t size) {
  const size_t padded = RoundUp(size, 32) + 32;
  return RoundUp(padded, padded > kHugePage / 2 ? kHugePage : 4096);
}

}  // namespace

struct Block {
  Block(Device& owner, size_t length) : device(owner), size(length) {
    const bool huge = size >= kHugePage;
    const size_t alignment = huge ? kHugePage : 64;
    const size_t rounded = RoundUp(size, alignment);
    data = static_cast<std::byte*>(std::aligned_alloc(alignment, rounded));
    Require(data != nullptr, "the host cannot back this much device memory");
    if (huge) madvise(data, rounded, MADV_HUGEPAGE);
    Scribble({data, size});
    device.Count(Counter::kAllocations);
    device.Count(Counter::kBytesReserved, BytesTaken(size));
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    std::free(data);
    device.bytes_used -= BytesTaken(size);
    device.Count(Counter::kBytesReserved, -BytesTaken(size));
  }

  Device& device;
  size_t size;
  std::byte* data;
};

namespace {

constexpr int kForeignStream = 107003;
constexpr int kKinds = 5;
constexpr std::array<const char*, kKinds> kKindNames = {
    "context", "stream", "tensor", "tensor list", "executor"};

// No process can map an address this high.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;

struct Machine {
  std::mutex mutex;
  std::atomic<bool> initialized = false;
  uintptr_t next_address = kFirstAddress;
  std::map<int, Device> devices;
  std::map<uintptr_t, std::shared_ptr<Block>> blocks;
  std::array<std::map<const void*, std::shared_ptr<void>>, kKinds> handles;

  void* TakeAddress(size_t size) {
    const uintptr_t address = next_address;
    next_address += (size / 64 + 2) * 64;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
    return reinterpret_cast<void*>(address);
  }
};

void CheckForLeaks();

// Never destroyed, since threads may outlive main.
Machine& TheMachine() {
  static Machine& machine = *(std::atexit(CheckForLeaks), new Machine);
  return machine;
}

void CheckForLeaks() {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  // After a fault, exiting is the only safe way to clean up.
  for (const auto& [ordinal, device] : machine.devices) {
    if (device.lost) return;
  }
  Require(machine.blocks.empty(), "leak at exit: device memory");
  for (int kind = 0; kind < kKinds; ++kind) {
    if (!machine.handles[kind].empty())
      Violation(std::string("leak at exit: ") + kKindNames[kind]);
  }
  for (const auto& [ordinal, device] : machine.devices)
    Require(device.references == 0, "leak at exit: a device was not reset");
  Require(!machine.initialized, "exit without aclFinalize");
}

// Needs the machine's lock.
auto Locate(Kind kind, const void* handle) {
  auto& handles = TheMachine().handles[static_cast<int>(kind)];
  const auto found = handles.find(handle);
  if (found == handles.end()) {
    Violation(std::string("use of a spent or destroyed ") +
              kKindNames[static_cast<int>(kind)]);
  }
  return std::pair(&handles, found);
}

}  // namespace

void* AddHandle(Kind kind, std::shared_ptr<void> object) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  void* handle = machine.TakeAddress(0);
  machine.handles[static_cast<int>(kind)][handle] = std::move(object);
  return handle;
}

std::shared_ptr<void> FindHandle(Kind kind, const void* handle) {
  const std::lock_guard lock(TheMachine().mutex);
  return Locate(kind, handle).second->second;
}

void RemoveHandle(Kind kind, const void* handle) {
  const std::lock_guard lock(TheMachine().mutex);
  const auto [handles, found] = Locate(kind, handle);
  handles->erase(found);
}

int64_t CountHandles(Kind kind) {
  const std::lock_guard lock(TheMachine().mutex);
  return std::ssize(TheMachine().handles[static_cast<int>(kind)]);
}

std::atomic<bool>& Initialized() { return TheMachine().initialized; }

void RequireDevicesReset(const char* rule) {
  const std::lock_guard lock(TheMachine().mutex);
  for (const auto& [ordinal, device] : TheMachine().devices)
    Require(device.lost || device.references == 0, rule);
}

int DeviceCount() {
  const char* count = std::getenv("GATHERD_STANDIN_NPUS");
  return count == nullptr ? 2 : std::stoi(count);
}

Device* FindDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= DeviceCount()) return nullptr;
  const std::lock_guard lock(TheMachine().mutex);
  return &TheMachine().devices.try_emplace(ordinal, ordinal).first->second;
}

ThreadState& ThisThread() {
  static thread_local ThreadState state;
  return state;
}

Device* CurrentDevice() {
  const std::shared_ptr<Context>& context = ThisThread().context;
  return context && context->alive ? context->device : nullptr;
}

int Fail(int code) {
  if (code != 0) {
    ThisThread().last_error = code;
    ThisThread().message += "stand-in error " + std::to_string(code) + ".";
  }
  return code;
}

int Enter(const char* name, int recoverable, const Numbers& arguments,
          Device* device) {
  if (std::vector<std::string>* trace = ThisThread().trace) {
    std::string& line = trace->emplace_back(name);
    for (const int64_t argument : arguments)
      line.append(" ").append(std::to_string(argument));
  }
  if (device == nullptr) return Fail(kNoContext);
  const Fault fault = device->faults.OnCall();
  if (fault == Fault::kSticky) device->lost = true;
  if (device->lost) return Fail(kVectorCoreFault);
  return Fail(fault == Fault::kRecoverable ? recoverable : 0);
}

int EnterWithoutDevice(const std::string& name) {
  const char* failure = std::getenv("GATHERD_STANDIN_NPU_FAILURE");
  if (failure == nullptr || !std::string_view(failure).starts_with(name + ":"))
    return 0;
  return Fail(std::stoi(failure + name.size() + 1));
}

void* AllocateOnDevice(size_t size) {
  Device& device = *CurrentDevice();
  if (size > kDeviceBytes) return nullptr;
  const int64_t taken = BytesTaken(size);
  if (device.bytes_used.fetch_add(taken) + taken >
      kDeviceBytes - device.bytes_of_others) {
    device.bytes_used -= taken;
    return nullptr;
  }
  auto block = std::make_shared<Block>(device, size);
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  void* address = machine.TakeAddress(size);
  machine.blocks[reinterpret_cast<uintptr_t>(address)] = std::move(block);
  return address;
}

void FreeOnDevice(const void* address) {
  Machine& machine = TheMachine();
  std::unique_lock lock(machine.mutex);
  const auto node =
      machine.blocks.extract(reinterpret_cast<uintptr_t>(address));
  lock.unlock();
  Require(!node.empty(), "free of memory that is not allocated");
  Require(node.mapped().use_count() == 1, "free before a synchronise");
}

bool IsOnDevice(const void* address) {
  return reinterpret_cast<uintptr_t>(address) >= kFirstAddress;
}

Region Resolve(const void* address, size_t size) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  const auto number = reinterpret_cast<uintptr_t>(address);
  const auto after = machine.blocks.upper_bound(number);
  Require(after != machine.blocks.begin(), "access outside device memory");
  const auto& [start, block] = *std::prev(after);
  Require(number - start + size <= block->size, "access outside device memory");
  Require(&block->device == CurrentDevice(), "access to another device");
  return {block, {block->data + (number - start), size}};
}

void Scribble(std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{0xA5});
}

int Submit(const void* stream, Task task) {
  const auto queue = Find<Stream>(Kind::kStream, stream);
  if (queue->context != ThisThread().context) return Fail(kForeignStream);
  const std::lock_guard lock(queue->mutex);
  queue->tasks.push_back(std::move(task));
  return 0;
}

int Drain(Stream& stream) {
  const std::lock_guard lock(stream.mutex);
  Device& device = *stream.context->device;
  for (const Task& task : std::exchange(stream.tasks, {})) {
    if (!device.lost && task.run()) continue;
    device.lost = true;
    Scribble(task.regions.front().bytes);
  }
  return Fail(device.lost ? kVectorCoreFault : 0);
}

void PowerCycle() {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  machine.initialized = false;
  machine.handles = {};
  machine.blocks.clear();
  for (auto& [ordinal, device] : machine.devices) {
    device.faults.Arm(Fault::kNone, 0, 0);
    device.lost = false;
    device.references = 0;
    device.contexts = 0;
    device.bytes_of_others = 0;
    device.extra_workspace = 0;
  }
  ThisThread() = {};
}

}  // namespace gatherd::standin::cann
