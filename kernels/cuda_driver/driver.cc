#include "kernels/cuda_driver/driver.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd::cuda_driver {

absl::StatusOr<Api> Api::Resolve(absl::FunctionRef<void*(const char*)> find) {
  Api api;
  const char* missing = nullptr;
  const auto resolve = [&]<typename Function>(const char* name,
                                              Function& function) {
    function = reinterpret_cast<Function>(find(name));
    if (function == nullptr) missing = name;
  };
#define GATHERD_RESOLVE(name, signature) resolve(#name, api.name);
  GATHERD_CUDA_DRIVER(GATHERD_RESOLVE)
#undef GATHERD_RESOLVE
  if (missing == nullptr) return api;
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver lacks ", missing,
                   "; it must support CUDA 12.5 or later"));
}

absl::StatusOr<Api> Api::Load() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot load the NVIDIA driver: ", dlerror()));
  }
  using GetAddress = Code (*)(const char*, void**, int, uint64_t);
  const auto get_address =
      reinterpret_cast<GetAddress>(dlsym(library, "cuGetProcAddress"));
  const auto find = [&](const char* name) {
    void* function = nullptr;
    if (get_address != nullptr) get_address(name, &function, kVersion, 0);
    return function;
  };
  GATHERD_ASSIGN_OR_RETURN(const Api api, Resolve(find));
  const absl::Status started = api.Check("starting CUDA", api.cuInit(0));
  if (!started.ok()) return absl::FailedPreconditionError(started.message());
  return api;
}

absl::Status Api::Check(absl::string_view action, Code code) const {
  if (code == kSuccess) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(code, &text);
  const std::string message =
      absl::StrCat(action, ": ", text == nullptr ? "unknown" : text,
                   " (CUDA error ", code, ")");
  return code == kOutOfMemory ? OutOfMemoryError(message)
                              : absl::InternalError(message);
}

absl::StatusOr<std::string> Api::UuidOf(int ordinal) const {
  int device = 0;
  if (cuDeviceGet(&device, ordinal) != kSuccess) {
    return WithReason(Reason::kNoSuchDevice,
                      absl::NotFoundError(
                          absl::StrCat("this process has no cuda:", ordinal)));
  }
  Uuid uuid{};
  GATHERD_RETURN_IF_ERROR(
      Check("identifying the GPU", cuDeviceGetUuid(&uuid, device)));
  std::string text = "GPU";
  for (int n = 0; const uint8_t byte : uuid) {
    const bool starts_group = n == 0 || (n >= 4 && n <= 10 && n % 2 == 0);
    absl::StrAppend(&text, starts_group ? "-" : "",
                    absl::Hex(byte, absl::kZeroPad2));
    ++n;
  }
  return text;
}

}  // namespace gatherd::cuda_driver
