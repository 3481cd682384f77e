#include "kernels/ascend/context.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/backend/backend.h"

namespace gatherd::ascend {
namespace {

// A step moves a few MiB, so a wait this long means a stuck device.
constexpr int32_t kTimeoutMilliseconds = 60'000;

// What the vendor's allocator takes for `size` bytes.
int64_t Footprint(int64_t size) { return (size + 31) / 32 * 32 + 32; }

// Reading CANN's two per-thread error stores clears them.
std::string TakeError(const acl::Api& api, absl::string_view function,
                      acl::Code code) {
  std::string message = absl::StrCat(function, " failed with code ", code);
  if (const char* detail = api.aclGetRecentErrMsg())
    absl::StrAppend(&message, ": ", detail);
  if (api.aclrtGetLastError != nullptr)
    api.aclrtGetLastError(acl::ErrorLevel::kThread);
  return message;
}

}  // namespace

absl::Status ToStatus(acl::Code code, absl::string_view message) {
  switch (code) {
    case acl::kSuccess:
      return absl::OkStatus();
    case acl::kBadAlloc:
    case acl::kMemoryAllocation:
    case acl::kNoResource:
    case acl::kNoEvents:
    case acl::kNoStreams:
    case acl::kDeviceOutOfMemory:
      return absl::ResourceExhaustedError(message);
    case acl::kInvalidParameter:
    case acl::kUninitialized:
    case acl::kRuntimeInvalidParameter:
    case acl::kNoContext:
    case acl::kForeignStream:
    case acl::kMisaligned:
    case acl::kInvalidHandle:
    case acl::kOperatorNullArgument:
    case acl::kOperatorInvalidArgument:
    case acl::kUnsupported:
    case acl::kRuntimeUnsupported:
      return absl::InternalError(message);
    default:
      // These may hide a fault, which the step's synchronise then reports.
      const bool from_operator = code == acl::kOperatorRuntimeError ||
                                 (code >= acl::kFirstOperatorInternalError &&
                                  code <= acl::kLastOperatorInternalError);
      return from_operator ? absl::InternalError(message)
                           : PoisonedError(message);
  }
}

absl::StatusOr<int> CountDevices(const acl::Api& api) {
  // There is no aclFinalize to match: it would end every user in the process,
  // and older releases cannot start twice.
  if (const acl::Code code = api.aclInit(nullptr); code != acl::kSuccess) {
    const std::string error = TakeError(api, "aclInit", code);
    if (code != acl::kRepeatedInit) return absl::UnavailableError(error);
  }
  uint32_t count = 0;
  if (const acl::Code code = api.aclrtGetDeviceCount(&count))
    return absl::UnavailableError(TakeError(api, "aclrtGetDeviceCount", code));
  if (count == 0) {
    return absl::UnavailableError(
        "CANN sees no NPU; check the driver and ASCEND_RT_VISIBLE_DEVICES");
  }
  return static_cast<int>(count);
}

void FreeOnDevice::operator()(std::byte* address) const {
  if (!context->poisoned_)
    context->Check("aclrtFree", context->api_.aclrtFree(address)).IgnoreError();
  context->memory_used_ -= Footprint(size);
}

absl::StatusOr<std::unique_ptr<Context>> Context::Open(int ordinal,
                                                       int64_t memory_limit) {
  GATHERD_ASSIGN_OR_RETURN(const acl::Api api, acl::Load());
  GATHERD_RETURN_IF_ERROR(CountDevices(api).status());
  std::unique_ptr<Context> context(new Context(api));
  const absl::Status started = context->Start(ordinal, memory_limit);
  if (!started.ok()) return absl::UnavailableError(started.message());
  return context;
}

absl::Status Context::Start(int ordinal, int64_t memory_limit) {
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtSetDevice", api_.aclrtSetDevice(ordinal)));
  ordinal_ = ordinal;
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtCreateContext", api_.aclrtCreateContext(&handle_, ordinal)));
  size_t free = 0;
  size_t total = 0;
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtGetMemInfo",
            api_.aclrtGetMemInfo(acl::MemoryKind::kHbm, &free, &total)));
  memory_limit_ =
      memory_limit > 0 ? memory_limit : static_cast<int64_t>(free / 10 * 9);
  return absl::OkStatus();
}

Context::~Context() {
  if (handle_ != nullptr && !poisoned_)
    Check("aclrtDestroyContext", api_.aclrtDestroyContext(handle_))
        .IgnoreError();
  if (ordinal_ && !poisoned_)
    Check("aclrtResetDevice", api_.aclrtResetDevice(*ordinal_)).IgnoreError();
}

absl::Status Context::Check(absl::string_view function, acl::Code code) {
  if (code == acl::kSuccess) return absl::OkStatus();
  absl::Status status = ToStatus(code, TakeError(api_, function, code));
  if (IsPoisoned(status)) poisoned_ = true;
  return status;
}

absl::Status Context::CheckNotPoisoned() const {
  return poisoned_ ? PoisonedError("the NPU faulted in another call")
                   : absl::OkStatus();
}

absl::StatusOr<acl::Stream> Context::CreateStream() {
  GATHERD_RETURN_IF_ERROR(CheckNotPoisoned());
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtSetCurrentContext", api_.aclrtSetCurrentContext(handle_)));
  acl::Stream stream = nullptr;
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtCreateStream", api_.aclrtCreateStream(&stream)));
  // By default tasks go on after a fault, and overwrite its code.
  absl::Status status =
      Check("aclrtSetStreamFailureMode",
            api_.aclrtSetStreamFailureMode(stream, acl::kStopOnFailure));
  if (status.ok()) return stream;
  DestroyStream(stream);
  return status;
}

void Context::DestroyStream(acl::Stream stream) {
  if (!poisoned_)
    Check("aclrtDestroyStream", api_.aclrtDestroyStream(stream)).IgnoreError();
}

absl::Status Context::Synchronize(acl::Stream stream) {
  const auto wait = [&] {
    return Check(
        "aclrtSynchronizeStreamWithTimeout",
        api_.aclrtSynchronizeStreamWithTimeout(stream, kTimeoutMilliseconds));
  };
  absl::Status status = wait();
  if (status.ok()) return CheckNotPoisoned();
  // A wait that was refused says nothing about the tasks, whose memory is about
  // to be freed.
  if (IsPoisoned(status) || wait().ok()) return status;
  poisoned_ = true;
  return PoisonedError(status.message());
}

absl::StatusOr<Allocation> Context::Allocate(int64_t size) {
  GATHERD_RETURN_IF_ERROR(CheckNotPoisoned());
  int64_t used = memory_used_;
  do {
    if (Footprint(size) > memory_limit_ - used) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "out of device memory: ", size, " bytes are needed, but ", used,
          " of the limit of ", memory_limit_, " are in use"));
    }
  } while (!memory_used_.compare_exchange_weak(used, used + Footprint(size)));

  void* address = nullptr;
  absl::Status status =
      Check("aclrtMalloc",
            api_.aclrtMalloc(&address, size, acl::MallocPolicy::kHugeFirst));
  if (status.ok())
    return Allocation(static_cast<std::byte*>(address), {this, size});
  memory_used_ -= Footprint(size);
  return status;
}

absl::Status Context::Clear(std::byte* address, int64_t size) {
  return Check("aclrtMemset", api_.aclrtMemset(address, size, 0, size));
}

absl::Status Context::CopyToDevice(std::span<const std::byte> from,
                                   std::byte* to) {
  GATHERD_RETURN_IF_ERROR(CheckNotPoisoned());
  return Check("aclrtMemcpy",
               api_.aclrtMemcpy(to, from.size(), from.data(), from.size(),
                                acl::CopyKind::kHostToDevice));
}

absl::Status Context::CopyToHost(const std::byte* from,
                                 std::span<std::byte> to) {
  return Check("aclrtMemcpy",
               api_.aclrtMemcpy(to.data(), to.size(), from, to.size(),
                                acl::CopyKind::kDeviceToHost));
}

}  // namespace gatherd::ascend
