// The part of the CUDA driver with which two processes share GPU memory. It is
// declared here, so that clients build without a toolkit and load the driver
// only when asked. abi_check.cc compares it with the toolkit's header.

#ifndef GATHERD_KERNELS_CUDA_DRIVER_DRIVER_H_
#define GATHERD_KERNELS_CUDA_DRIVER_DRIVER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gatherd::cuda_driver {

// The release whose signatures these are: the first with cuCtxRecordEvent.
inline constexpr int kVersion = 12050;

using Code = int;
inline constexpr Code kSuccess = 0;
inline constexpr Code kOutOfMemory = 2;
inline constexpr Code kNotReady = 600;

using Context = void*;
using Event = void*;
using Stream = void*;
using Address = uint64_t;
using Handle = uint64_t;
using Uuid = std::array<uint8_t, 16>;

inline constexpr int kPosixDescriptor = 1;
inline constexpr unsigned kEventWithoutTiming = 2;

struct Location {
  int type = 1;  // A device.
  int device = 0;
};

struct Properties {
  int type = 1;  // Pinned.
  int handle_types = kPosixDescriptor;
  Location location = {};
  void* windows_only = nullptr;
  std::array<uint8_t, 8> flags = {};
};

struct Access {
  Location location = {};
  int flags = 3;  // To read and write.
};

// X(name, signature)
// clang-format off
#define GATHERD_CUDA_DRIVER(X)                                                \
  X(cuInit, Code(unsigned))                                                   \
  X(cuGetErrorString, Code(Code, const char**))                               \
  X(cuDeviceGet, Code(int*, int))                                             \
  X(cuDeviceGetUuid, Code(Uuid*, int))                                        \
  X(cuDevicePrimaryCtxRetain, Code(Context*, int))                            \
  X(cuDevicePrimaryCtxRelease, Code(int))                                     \
  X(cuCtxPushCurrent, Code(Context))                                          \
  X(cuCtxPopCurrent, Code(Context*))                                          \
  X(cuCtxSynchronize, Code())                                                 \
  X(cuCtxRecordEvent, Code(Context, Event))                                   \
  X(cuEventCreate, Code(Event*, unsigned))                                    \
  X(cuEventQuery, Code(Event))                                                \
  X(cuEventSynchronize, Code(Event))                                          \
  X(cuEventDestroy, Code(Event))                                              \
  X(cuStreamSynchronize, Code(Stream))                                        \
  X(cuMemcpyDtoDAsync, Code(Address, Address, size_t, Stream))                \
  X(cuMemcpyDtoHAsync, Code(void*, Address, size_t, Stream))                  \
  X(cuMemcpyHtoDAsync, Code(Address, const void*, size_t, Stream))            \
  X(cuMemGetAllocationGranularity, Code(size_t*, const Properties*, int))     \
  X(cuMemCreate, Code(Handle*, size_t, const Properties*, uint64_t))          \
  X(cuMemRelease, Code(Handle))                                               \
  X(cuMemExportToShareableHandle, Code(void*, Handle, int, uint64_t))         \
  X(cuMemImportFromShareableHandle, Code(Handle*, void*, int))                \
  X(cuMemGetAllocationPropertiesFromHandle, Code(Properties*, Handle))        \
  X(cuMemAddressReserve, Code(Address*, size_t, size_t, Address, uint64_t))   \
  X(cuMemAddressFree, Code(Address, size_t))                                  \
  X(cuMemMap, Code(Address, size_t, size_t, Handle, uint64_t))                \
  X(cuMemUnmap, Code(Address, size_t))                                        \
  X(cuMemSetAccess, Code(Address, size_t, const Access*, size_t))
// clang-format on

struct Api {
  // `find` returns the function of that name in kVersion, or null.
  static absl::StatusOr<Api> Resolve(
      absl::FunctionRef<void*(const char*)> find);

  // Loads and starts the driver, for the rest of the process's life.
  static absl::StatusOr<Api> Load();

  // RESOURCE_EXHAUSTED or INTERNAL, unless `code` is kSuccess.
  absl::Status Check(absl::string_view action, Code code) const;

  // As nvidia-smi prints it. Unlike ordinals, it is the same in all processes.
  absl::StatusOr<std::string> UuidOf(int ordinal) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define GATHERD_DECLARE(name, signature) std::add_pointer_t<signature> name{};
  GATHERD_CUDA_DRIVER(GATHERD_DECLARE)
#undef GATHERD_DECLARE
};

}  // namespace gatherd::cuda_driver

#endif  // GATHERD_KERNELS_CUDA_DRIVER_DRIVER_H_
