// A block of GPU memory is a memfd, so it lasts as the driver's does: until
// every handle, descriptor and mapping has gone, in whichever process. Copies
// run as late as CUDA allows, when something waits for them.

#include "tests/standins/cuda/driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <filesystem>
#include <format>
#include <functional>
#include <list>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/cuda_driver/driver.h"
#include "tests/standins/cuda/device.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
namespace gatherd::standin {
namespace {

using cuda_driver::Access;
using cuda_driver::Address;
using cuda_driver::Code;
using cuda_driver::Context;
using cuda_driver::Event;
using cuda_driver::Handle;
using cuda_driver::kSuccess;
using cuda_driver::Properties;
using cuda_driver::Stream;
using cuda_driver::Uuid;

constexpr Code kInvalidValue = 1;
constexpr Code kInvalidDevice = 101;
constexpr Code kIllegalAddress = 700;
constexpr size_t kGranularity = 2 << 20;

struct Block {
  int fd;
  size_t size;
  int ordinal;
};

// The copies of all streams that have yet to run, the oldest first.
class Work {
 public:
  static Work& All() {
    static Work work;
    return work;
  }

  void Add(Stream stream, std::function<void()> copy) {
    const std::scoped_lock lock(mutex_);
    copies_.push_back({++last_, stream, std::move(copy)});
  }

  int64_t last() const { return last_; }

  bool IsDoneUpTo(int64_t number) {
    const std::scoped_lock lock(mutex_);
    return copies_.empty() || copies_.front().number > number;
  }

  void Run(const std::function<bool(int64_t, Stream)>& wanted) {
    const std::scoped_lock lock(mutex_);
    copies_.remove_if([&](const Copy& copy) {
      const bool runs = wanted(copy.number, copy.stream);
      if (runs) copy.run();
      return runs;
    });
  }

 private:
  struct Copy {
    int64_t number;
    Stream stream;
    std::function<void()> run;
  };

  std::mutex mutex_;
  std::list<Copy> copies_;
  std::atomic<int64_t> last_ = 0;
};

thread_local std::vector<Gpu*> earlier_contexts;

Gpu& CurrentGpu() {
  if (Gpu::Current() == nullptr) Violation("this thread has no context");
  return *Gpu::Current();
}

// Starts a call. `recoverable` is its error if it is told to fail mildly.
Code Enter(Code recoverable = kInvalidValue) {
  Gpu& gpu = CurrentGpu();
  const Fault fault = gpu.faults().OnCall();
  if (fault == Fault::kSticky) gpu.set_lost(true);
  if (gpu.lost()) return kIllegalAddress;
  return fault == Fault::kRecoverable ? recoverable : kSuccess;
}

void* PointerTo(Address address) { return std::bit_cast<void*>(address); }
Block& BlockOf(Handle handle) { return *std::bit_cast<Block*>(handle); }

std::string FileNameOn(int ordinal) {
  return std::format("stand-in GPU {}", Gpu::At(ordinal).identity());
}

Code EnqueueCopy(void* to, bool to_device, const void* from, bool from_device,
                 size_t size, Stream stream) {
  if (const Code error = Enter()) return error;
  Gpu& gpu = CurrentGpu();
  if (to_device != from_device) {
    gpu.faults().counter(to_device ? Counter::kBytesToDevice
                                   : Counter::kBytesToHost) +=
        static_cast<int64_t>(size);
  }
  Work::All().Add(stream, [=, &gpu] {
    gpu.CheckCopy(to, to_device, from, from_device, size);
    std::memcpy(to, from, size);
  });
  return kSuccess;
}

Code cuInit(unsigned /*flags*/) { return kSuccess; }

Code cuGetErrorString(Code /*code*/, const char** text) {
  *text = "the call was refused";
  return kSuccess;
}

Code cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < Gpu::Count() ? kSuccess : kInvalidDevice;
}

Code cuDeviceGetUuid(Uuid* uuid, int device) {
  uuid->fill(0xA0 + Gpu::At(device).identity());
  return kSuccess;
}

Code cuDevicePrimaryCtxRetain(Context* context, int device) {
  *context = &Gpu::At(device);
  return kSuccess;
}

Code cuDevicePrimaryCtxRelease(int /*device*/) { return kSuccess; }

Code cuCtxPushCurrent(Context context) {
  earlier_contexts.push_back(
      std::exchange(Gpu::Current(), static_cast<Gpu*>(context)));
  return kSuccess;
}

Code cuCtxPopCurrent(Context* context) {
  if (earlier_contexts.empty()) Violation("no context was pushed");
  *context = std::exchange(Gpu::Current(), earlier_contexts.back());
  earlier_contexts.pop_back();
  return kSuccess;
}

Code cuCtxSynchronize() {
  Work::All().Run([](int64_t, Stream) { return true; });
  return Enter(kSuccess);
}

Code cuStreamSynchronize(Stream stream) {
  ++CurrentGpu().faults().counter(Counter::kSynchronises);
  Work::All().Run([&](int64_t, Stream its) { return its == stream; });
  return Enter(kSuccess);
}

struct Record {
  int64_t last_copy = 0;  // That it has captured.
  bool fresh = true;      // Even an idle GPU takes a moment to reach it.
};
Record& RecordOf(Event event) { return *static_cast<Record*>(event); }

Code cuEventCreate(Event* event, unsigned /*flags*/) {
  if (const Code error = Enter(cuda_driver::kOutOfMemory)) return error;
  *event = new Record;
  return kSuccess;
}

Code cuCtxRecordEvent(Context /*context*/, Event event) {
  if (const Code error = Enter()) return error;
  RecordOf(event) = {Work::All().last()};
  return kSuccess;
}

Code cuEventQuery(Event event) {
  if (const Code error = Enter()) return error;
  if (std::exchange(RecordOf(event).fresh, false))
    return cuda_driver::kNotReady;
  return Work::All().IsDoneUpTo(RecordOf(event).last_copy)
             ? kSuccess
             : cuda_driver::kNotReady;
}

Code cuEventSynchronize(Event event) {
  if (const Code error = Enter()) return error;
  Work::All().Run([&](int64_t number, Stream) {
    return number <= RecordOf(event).last_copy;
  });
  return kSuccess;
}

Code cuEventDestroy(Event event) {
  delete &RecordOf(event);
  return Enter(kSuccess);
}

Code cuMemcpyDtoDAsync(Address to, Address from, size_t size, Stream stream) {
  return EnqueueCopy(PointerTo(to), true, PointerTo(from), true, size, stream);
}

Code cuMemcpyDtoHAsync(void* to, Address from, size_t size, Stream stream) {
  return EnqueueCopy(to, false, PointerTo(from), true, size, stream);
}

Code cuMemcpyHtoDAsync(Address to, const void* from, size_t size,
                       Stream stream) {
  return EnqueueCopy(PointerTo(to), true, from, false, size, stream);
}

Code cuMemGetAllocationGranularity(size_t* granularity,
                                   const Properties* /*properties*/,
                                   int /*option*/) {
  *granularity = kGranularity;
  return Enter();
}

Code cuMemCreate(Handle* handle, size_t size, const Properties* properties,
                 uint64_t /*flags*/) {
  if (const Code error = Enter(cuda_driver::kOutOfMemory)) return error;
  if (size == 0 || size % kGranularity != 0) return kInvalidValue;
  if (size > Gpu::kMemoryBytes) return cuda_driver::kOutOfMemory;
  const int ordinal = properties->location.device;
  const int fd = memfd_create(FileNameOn(ordinal).c_str(), MFD_CLOEXEC);
  if (ftruncate(fd, static_cast<off_t>(size)) != 0) return kInvalidValue;
  ++CurrentGpu().faults().counter(Counter::kAllocations);
  *handle = std::bit_cast<Handle>(new Block{fd, size, ordinal});
  return kSuccess;
}

Code cuMemRelease(Handle handle) {
  close(BlockOf(handle).fd);
  delete &BlockOf(handle);
  return Enter(kSuccess);
}

Code cuMemExportToShareableHandle(void* fd, Handle handle, int /*type*/,
                                  uint64_t /*flags*/) {
  if (const Code error = Enter()) return error;
  *static_cast<int*>(fd) = dup(BlockOf(handle).fd);
  return kSuccess;
}

Code cuMemImportFromShareableHandle(Handle* handle, void* descriptor,
                                    int /*type*/) {
  if (const Code error = Enter()) return error;
  const auto fd = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
  const std::filesystem::path link = std::format("/proc/self/fd/{}", fd);
  for (int ordinal = 0; ordinal < Gpu::Count(); ++ordinal) {
    if (std::filesystem::read_symlink(link) !=
        std::format("/memfd:{} (deleted)", FileNameOn(ordinal)))
      continue;
    ++CurrentGpu().faults().counter(Counter::kImports);
    *handle = std::bit_cast<Handle>(new Block{fcntl(fd, F_DUPFD_CLOEXEC, 0),
                                              std::filesystem::file_size(link),
                                              ordinal});
    return kSuccess;
  }
  return kInvalidValue;
}

Code cuMemGetAllocationPropertiesFromHandle(Properties* properties,
                                            Handle handle) {
  *properties = {.location = {.device = BlockOf(handle).ordinal}};
  return Enter();
}

Code cuMemAddressReserve(Address* address, size_t size, size_t /*alignment*/,
                         Address /*wish*/, uint64_t /*flags*/) {
  if (const Code error = Enter(cuda_driver::kOutOfMemory)) return error;
  if (size % kGranularity != 0) return kInvalidValue;
  const void* const start =
      mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return cuda_driver::kOutOfMemory;
  *address = std::bit_cast<Address>(start);
  return kSuccess;
}

Code cuMemAddressFree(Address address, size_t size) {
  if (!CurrentGpu().FindMemory(PointerTo(address)).empty())
    Violation("addresses were freed while they were mapped");
  munmap(PointerTo(address), size);
  return Enter(kSuccess);
}

// It stays out of reach until cuMemSetAccess.
Code cuMemMap(Address address, size_t size, size_t offset, Handle handle,
              uint64_t /*flags*/) {
  if (const Code error = Enter()) return error;
  if (offset != 0 || size > BlockOf(handle).size) return kInvalidValue;
  if (mmap(PointerTo(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED,
           BlockOf(handle).fd, 0) == MAP_FAILED)
    return kInvalidValue;
  CurrentGpu().Hold(Gpu::Kind::kMapped, PointerTo(address), size);
  return kSuccess;
}

Code cuMemSetAccess(Address address, size_t size, const Access* /*access*/,
                    size_t /*count*/) {
  if (const Code error = Enter()) return error;
  mprotect(PointerTo(address), size, PROT_READ | PROT_WRITE);
  return kSuccess;
}

// It does not wait for the copies that use the memory.
Code cuMemUnmap(Address address, size_t size) {
  CurrentGpu().Release(Gpu::Kind::kMapped, PointerTo(address));
  mprotect(PointerTo(address), size, PROT_NONE);
  return Enter(kSuccess);
}

}  // namespace

void* FindDriverFunction(const char* name) {
  // The cast checks the signature.
#define GATHERD_OFFER(function, signature) \
  if (std::string_view(name) == #function) \
    return reinterpret_cast<void*>(std::add_pointer_t<signature>{function});
  GATHERD_CUDA_DRIVER(GATHERD_OFFER)
#undef GATHERD_OFFER
  return nullptr;
}

}  // namespace gatherd::standin
// NOLINTEND(readability-identifier-naming)
