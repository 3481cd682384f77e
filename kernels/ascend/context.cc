#include "kernels/ascend/context.h"

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/backend/backend.h"

namespace gatherd::ascend {
namespace {

// A step is one pass over device memory, so a wait this long means a stuck
// device.
constexpr int32_t kTimeoutMilliseconds = 60'000;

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
  const auto failure = [&](absl::string_view function, acl::Code code) {
    const std::string error = TakeError(api, function, code);
    return code == acl::kNoDevice ? absl::NotFoundError(error)
                                  : absl::UnavailableError(error);
  };
  if (const acl::Code code = api.aclInit(nullptr)) {
    absl::Status status = failure("aclInit", code);
    if (code != acl::kRepeatedInit) return status;
  }
  uint32_t count = 0;
  if (const acl::Code code = api.aclrtGetDeviceCount(&count))
    return failure("aclrtGetDeviceCount", code);
  if (count == 0) {
    return absl::NotFoundError(
        "CANN sees no NPU; check the driver and ASCEND_RT_VISIBLE_DEVICES");
  }
  return static_cast<int>(count);
}

std::string DeviceUuid(const acl::Api& api, int ordinal) {
  if (api.aclrtDeviceGetUuid == nullptr) return "";
  acl::Uuid uuid{};
  if (const acl::Code code = api.aclrtDeviceGetUuid(ordinal, &uuid)) {
    TakeError(api, "aclrtDeviceGetUuid", code);
    return "";
  }
  std::string text =
      absl::BytesToHexString({uuid.bytes.data(), uuid.bytes.size()});
  for (const int dash : {8, 13, 18, 23}) text.insert(dash, "-");
  return text;
}

void FreeOnDevice::operator()(std::byte* address) const {
  if (!context->poisoned_)
    context->Check("aclrtFree", context->api_.aclrtFree(address)).IgnoreError();
}

absl::StatusOr<std::unique_ptr<Context>> Context::Open(int ordinal) {
  GATHERD_ASSIGN_OR_RETURN(const acl::Api api, acl::Load());
  GATHERD_RETURN_IF_ERROR(CountDevices(api).status());
  std::unique_ptr<Context> context(new Context(api));
  GATHERD_RETURN_IF_ERROR(context->Start(ordinal));
  return context;
}

absl::Status Context::Start(int ordinal) {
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
  free_at_start_ = static_cast<int64_t>(free);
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

absl::Status Context::MakeCurrent() {
  GATHERD_RETURN_IF_ERROR(CheckNotPoisoned());
  return Check("aclrtSetCurrentContext", api_.aclrtSetCurrentContext(handle_));
}

absl::StatusOr<acl::Stream> Context::CreateStream() {
  GATHERD_RETURN_IF_ERROR(MakeCurrent());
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

absl::StatusOr<Block> Context::Allocate(int64_t size) {
  GATHERD_RETURN_IF_ERROR(CheckNotPoisoned());
  void* address = nullptr;
  GATHERD_RETURN_IF_ERROR(
      Check("aclrtMalloc",
            api_.aclrtMalloc(&address, size, acl::MallocPolicy::kHugeFirst)));
  return Block(static_cast<std::byte*>(address), {this});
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
