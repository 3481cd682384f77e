// AscendCL's runtime: libacl_rt.so, once libascendcl.so.

#include <cstring>
#include <functional>
#include <numeric>
#include <string_view>

#include "tests/standins/ascend/machine.h"

namespace gatherd::standin::cann {
namespace {

constexpr int kRepeatedInit = 100002;
constexpr int kUninitialized = 100001;
constexpr int kBadDevice = 107001;
constexpr int kNoStreams = 207008;
constexpr int kDeviceStartFailed = 507033;

constexpr int kHostToDevice = 1;
constexpr int kDeviceToHost = 2;
constexpr int kDeviceToDevice = 3;

void MakeCurrent(Device* device) {
  ThisThread().context = std::make_shared<Context>();
  ThisThread().context->device = device;
}

Region ResolveSide(const void* address, size_t size, bool on_device) {
  Require(IsOnDevice(address) == on_device, "copy of the wrong kind");
  if (on_device) return Resolve(address, size);
  return {nullptr, {static_cast<std::byte*>(const_cast<void*>(address)), size}};
}

Task MakeCopy(void* to, size_t capacity, const void* from, size_t size,
              int kind) {
  Require(kind >= kHostToDevice && kind <= kDeviceToDevice,
          "copy of a kind that is not modelled");
  Require(size > 0 && size <= capacity, "copy of a bad size");
  const Region target = ResolveSide(to, size, kind != kDeviceToHost);
  const Region source = ResolveSide(from, size, kind != kHostToDevice);
  if (kind != kDeviceToDevice) {
    CurrentDevice()->Count(
        kind == kHostToDevice ? Counter::kBytesToDevice : Counter::kBytesToHost,
        size);
  }
  return {{target, source}, [out = target.bytes, in = source.bytes, kind] {
            if (kind == kDeviceToHost &&
                FaultInjector::OnResult(in) == Fault::kSticky) {
              return false;
            }
            std::memcpy(out.data(), in.data(), in.size());
            return true;
          }};
}

// A trace shows what was uploaded, since that includes computed indices.
Numbers DescribeCopy(const void* from, size_t size, int kind) {
  Numbers numbers = {kind, static_cast<int64_t>(size)};
  if (ThisThread().trace != nullptr && !IsOnDevice(from)) {
    numbers.push_back(
        std::hash<std::string_view>()({static_cast<const char*>(from), size}));
  }
  return numbers;
}

int Synchronize(const char* name, const void* handle) {
  const int code = Enter(name, kBadParameter);
  // A refused wait leaves the tasks queued.
  if (code != 0 && code != kVectorCoreFault) return code;
  CurrentDevice()->Count(Counter::kSynchronises);
  return Drain(*Find<Stream>(Kind::kStream, handle));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the vendor's names.
extern "C" {

int aclInit(const char* /*config_path*/) {
  if (const int code = EnterWithoutDevice(__func__)) return code;
  return Fail(Initialized().exchange(true) ? kRepeatedInit : 0);
}

int aclFinalize() {
  RequireDevicesReset("aclFinalize before the devices are reset");
  Initialized() = false;
  return 0;
}

const char* aclGetRecentErrMsg() {
  ThreadState& thread = ThisThread();
  thread.message_read = std::exchange(thread.message, {});
  return thread.message_read.empty() ? nullptr : thread.message_read.c_str();
}

int aclrtGetLastError(int /*level*/) {
  return std::exchange(ThisThread().last_error, 0);
}

int aclrtPeekAtLastError(int /*level*/) { return ThisThread().last_error; }

int aclrtGetDeviceCount(uint32_t* count) {
  if (const int code = EnterWithoutDevice(__func__)) return code;
  *count = DeviceCount();
  return 0;
}

int aclrtDeviceGetUuid(int32_t ordinal, unsigned char* uuid) {
  if (!Initialized()) return Fail(kUninitialized);
  if (ordinal < 0 || ordinal >= DeviceCount()) return Fail(kBadDevice);
  if (const int code = EnterWithoutDevice(__func__)) return code;
  std::iota(uuid, uuid + 16, 0xA0 + 16 * ordinal);
  return 0;
}

int aclrtSetDevice(int32_t ordinal) {
  if (!Initialized()) return Fail(kUninitialized);
  Device* device = FindDevice(ordinal);
  if (device == nullptr) return Fail(kBadDevice);
  if (const int code = Enter(__func__, kDeviceStartFailed, {ordinal}, device))
    return code;
  // The counters may have outlived an earlier process.
  if (device->references++ == 0)
    device->faults.counter(Counter::kBytesReserved) = device->bytes_used.load();
  MakeCurrent(device);
  return 0;
}

int aclrtResetDevice(int32_t ordinal) {
  Device* device = FindDevice(ordinal);
  if (device == nullptr) return Fail(kBadDevice);
  if (const int code = Enter(__func__, kCannotFail, {ordinal}, device))
    return code;
  Require(device->references > 0, "reset of a device that is not set");
  if (--device->references > 0) return 0;
  Require(device->contexts == 0, "reset before the contexts are destroyed");
  if (CurrentDevice() == device) ThisThread().context = nullptr;
  return 0;
}

int aclrtCreateContext(void** handle, int32_t ordinal) {
  Device* device = FindDevice(ordinal);
  if (device == nullptr) return Fail(kBadDevice);
  if (const int code = Enter(__func__, kOutOfMemory, {ordinal}, device))
    return code;
  ++device->contexts;
  MakeCurrent(device);
  *handle = AddHandle(Kind::kContext, ThisThread().context);
  return 0;
}

int aclrtDestroyContext(void* handle) {
  const auto context = Find<Context>(Kind::kContext, handle);
  if (const int code = Enter(__func__, kCannotFail, {}, context->device))
    return code;
  Require(context->streams == 0, "a context destroyed before its streams");
  context->alive = false;
  --context->device->contexts;
  RemoveHandle(Kind::kContext, handle);
  return 0;
}

int aclrtSetCurrentContext(void* handle) {
  const auto context = Find<Context>(Kind::kContext, handle);
  const int code = Enter(__func__, kBadParameter, {}, context->device);
  if (code == 0) ThisThread().context = context;
  return code;
}

int aclrtCreateStream(void** handle) {
  if (const int code = Enter(__func__, kNoStreams)) return code;
  auto stream = std::make_shared<Stream>();
  stream->context = ThisThread().context;
  ++stream->context->streams;
  *handle = AddHandle(Kind::kStream, std::move(stream));
  return 0;
}

int aclrtDestroyStream(void* handle) {
  if (const int code = Enter(__func__, kCannotFail)) return code;
  const auto stream = Find<Stream>(Kind::kStream, handle);
  Require(stream->context == ThisThread().context,
          "a stream destroyed outside its context");
  --stream->context->streams;
  RemoveHandle(Kind::kStream, handle);
  return Drain(*stream);
}

// Streams here always stop at a fault.
int aclrtSetStreamFailureMode(void* handle, uint64_t mode) {
  if (const int code = Enter(__func__, kBadParameter)) return code;
  const auto stream = Find<Stream>(Kind::kStream, handle);
  Require(mode <= 1 && !std::exchange(stream->has_failure_mode, true),
          "a bad or second failure mode");
  return 0;
}

int aclrtSynchronizeStream(void* handle) {
  return Synchronize(__func__, handle);
}

int aclrtSynchronizeStreamWithTimeout(void* handle, int32_t milliseconds) {
  Require(milliseconds == -1 || milliseconds > 0, "a bad timeout");
  return Synchronize(__func__, handle);
}

int aclrtGetMemInfo(int attribute, size_t* free, size_t* total) {
  if (const int code = Enter(__func__, kBadParameter, {attribute})) return code;
  const bool hbm = attribute == 1;
  *total = hbm ? kDeviceBytes : 0;
  const Device& device = *CurrentDevice();
  *free = hbm ? kDeviceBytes - device.bytes_of_others - device.bytes_used : 0;
  return 0;
}

int aclrtMalloc(void** address, size_t size, int policy) {
  Require(size > 0, "zero-size malloc");
  Require(policy == 0, "a policy other than huge pages first is not modelled");
  if (const int code =
          Enter(__func__, kOutOfMemory, {static_cast<int64_t>(size), policy})) {
    return code;
  }
  *address = AllocateOnDevice(size);
  return Fail(*address == nullptr ? kOutOfMemory : 0);
}

int aclrtFree(void* address) {
  const int code = Enter(__func__, kCannotFail);
  if (code == 0) FreeOnDevice(address);
  return code;
}

int aclrtMemset(void* address, size_t capacity, int32_t value, size_t size) {
  if (const int code =
          Enter(__func__, kBadParameter, {value, static_cast<int64_t>(size)})) {
    return code;
  }
  Require(size <= capacity, "memset of a bad size");
  std::memset(Resolve(address, size).bytes.data(), value, size);
  return 0;
}

// Runs at once, and so sees none of the work that streams still hold.
int aclrtMemcpy(void* to, size_t capacity, const void* from, size_t size,
                int kind) {
  const int code =
      Enter(__func__, kBadParameter, DescribeCopy(from, size, kind));
  if (code != 0 && code != kVectorCoreFault) return code;
  Stream alone;
  alone.context = ThisThread().context;
  alone.tasks.push_back(MakeCopy(to, capacity, from, size, kind));
  return Drain(alone);
}

int aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t size,
                     int kind, void* stream) {
  Require(reinterpret_cast<uintptr_t>(to) % 64 == 0 &&
              reinterpret_cast<uintptr_t>(from) % 64 == 0,
          "misaligned copy");
  if (const int code =
          Enter(__func__, kBadParameter, DescribeCopy(from, size, kind))) {
    return code;
  }
  return Submit(stream, MakeCopy(to, capacity, from, size, kind));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gatherd::standin::cann
