// The part of AscendCL and aclnn that gatherd calls. It is declared here so
// that the build needs no CANN; abi_check.cc compares it with CANN's headers.

#ifndef GATHERD_KERNELS_ASCEND_ACL_H_
#define GATHERD_KERNELS_ASCEND_ACL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/status/statusor.h"

namespace gatherd::ascend::acl {

struct Tensor;
struct TensorList;
struct Executor;
using Context = void*;
using Stream = void*;

struct Uuid {
  std::array<char, 16> bytes;
};

// NOLINTBEGIN(performance-enum-size): the ABI passes these as int.
enum class DataType {
  kFloat = 0,
  kInt8 = 2,
  kInt32 = 3,
  kInt16 = 6,
  kInt64 = 9
};
enum class Format { kNd = 2 };
enum class CopyKind { kHostToDevice = 1, kDeviceToHost = 2 };
enum class MallocPolicy { kHugeFirst = 0 };
enum class MemoryKind { kHbm = 1 };
enum class ErrorLevel { kThread = 0 };
// NOLINTEND(performance-enum-size)

inline constexpr uint64_t kStopOnFailure = 1;
inline constexpr int kMaxRank = 8;

// Of aclnnEmbeddingBag.
inline constexpr int64_t kSumMode = 0;
inline constexpr int64_t kNoPadding = -1;

// A buffer starts on a multiple of the first, and kernels may touch as many
// bytes past its end as the second. aclrtMalloc sees to both.
inline constexpr int64_t kAlignment = 64;
inline constexpr int64_t kPaddingBytes = 32;

using Code = int;
inline constexpr Code kSuccess = 0;
inline constexpr Code kInvalidParameter = 100000;
inline constexpr Code kUninitialized = 100001;
inline constexpr Code kRepeatedInit = 100002;
inline constexpr Code kRuntimeInvalidParameter = 107000;
inline constexpr Code kNoContext = 107002;
inline constexpr Code kForeignStream = 107003;
inline constexpr Code kMisaligned = 107008;
inline constexpr Code kInvalidHandle = 107017;
inline constexpr Code kOperatorNullArgument = 161001;
inline constexpr Code kOperatorInvalidArgument = 161002;
inline constexpr Code kBadAlloc = 200000;
inline constexpr Code kUnsupported = 200006;
inline constexpr Code kRuntimeUnsupported = 207000;
inline constexpr Code kMemoryAllocation = 207001;
inline constexpr Code kNoDevice = 207004;
inline constexpr Code kNoResource = 207005;
inline constexpr Code kNoEvents = 207007;
inline constexpr Code kNoStreams = 207008;
inline constexpr Code kDeviceOutOfMemory = 207018;
inline constexpr Code kOperatorRuntimeError = 361001;
inline constexpr Code kFirstOperatorInternalError = 561000;
inline constexpr Code kLastOperatorInternalError = 561999;

// An operator's second phase, which frees the executor whatever it returns.
using Launch = Code(void* workspace, uint64_t size, Executor*, Stream);

// One list of X(name, signature) per library.
// clang-format off
#define GATHERD_ACL_RUNTIME(X)                                          \
  X(aclInit, Code(const char*))                                         \
  X(aclFinalize, Code())                                                \
  X(aclGetRecentErrMsg, const char*())                                  \
  X(aclrtGetDeviceCount, Code(uint32_t*))                               \
  X(aclrtSetDevice, Code(int32_t))                                      \
  X(aclrtResetDevice, Code(int32_t))                                    \
  X(aclrtCreateContext, Code(Context*, int32_t))                        \
  X(aclrtDestroyContext, Code(Context))                                 \
  X(aclrtSetCurrentContext, Code(Context))                              \
  X(aclrtCreateStream, Code(Stream*))                                   \
  X(aclrtDestroyStream, Code(Stream))                                   \
  X(aclrtSetStreamFailureMode, Code(Stream, uint64_t))                  \
  X(aclrtSynchronizeStreamWithTimeout, Code(Stream, int32_t))           \
  X(aclrtGetMemInfo, Code(MemoryKind, size_t*, size_t*))                \
  X(aclrtMalloc, Code(void**, size_t, MallocPolicy))                    \
  X(aclrtFree, Code(void*))                                             \
  X(aclrtMemset, Code(void*, size_t, int32_t, size_t))                  \
  X(aclrtMemcpy, Code(void*, size_t, const void*, size_t, CopyKind))

// Null in releases that lack them.
#define GATHERD_ACL_OPTIONAL_RUNTIME(X)                                 \
  X(aclrtDeviceGetUuid, Code(int32_t, Uuid*))                           \
  X(aclrtGetLastError, Code(ErrorLevel))

#define GATHERD_ACL_DESCRIPTORS(X)                                      \
  X(aclCreateTensor, Tensor*(const int64_t*, uint64_t, DataType,        \
                             const int64_t*, int64_t, Format,           \
                             const int64_t*, uint64_t, void*))          \
  X(aclDestroyTensor, Code(const Tensor*))                              \
  X(aclCreateTensorList, TensorList*(const Tensor* const*, uint64_t))   \
  X(aclDestroyTensorList, Code(const TensorList*))                      \
  X(aclSetAclOpExecutorRepeatable, Code(Executor*))                     \
  X(aclDestroyAclOpExecutor, Code(Executor*))

#define GATHERD_ACL_INDEX_OPERATORS(X)                                  \
  X(aclnnIndexSelectGetWorkspaceSize,                                   \
    Code(const Tensor*, int64_t, const Tensor*, Tensor*, uint64_t*,     \
         Executor**))                                                   \
  X(aclnnIndexSelect, Launch)                                           \
  X(aclnnIndexGetWorkspaceSize,                                         \
    Code(const Tensor*, const TensorList*, Tensor*, uint64_t*,          \
         Executor**))                                                   \
  X(aclnnIndex, Launch)                                                 \
  X(aclnnEmbeddingBagGetWorkspaceSize,                                  \
    Code(const Tensor*, const Tensor*, const Tensor*, bool, int64_t,    \
         bool, const Tensor*, bool, int64_t, Tensor*, Tensor*, Tensor*, \
         Tensor*, uint64_t*, Executor**))                               \
  X(aclnnEmbeddingBag, Launch)

#define GATHERD_ACL_TRIANGLE_OPERATORS(X)                               \
  X(aclnnTrilGetWorkspaceSize,                                          \
    Code(const Tensor*, int64_t, Tensor*, uint64_t*, Executor**))       \
  X(aclnnTril, Launch)                                                  \
  X(aclnnTriuGetWorkspaceSize,                                          \
    Code(const Tensor*, int64_t, Tensor*, uint64_t*, Executor**))       \
  X(aclnnTriu, Launch)
// clang-format on

struct Api {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define GATHERD_DECLARE(name, signature) std::add_pointer_t<signature> name{};
  GATHERD_ACL_RUNTIME(GATHERD_DECLARE)
  GATHERD_ACL_OPTIONAL_RUNTIME(GATHERD_DECLARE)
  GATHERD_ACL_DESCRIPTORS(GATHERD_DECLARE)
  GATHERD_ACL_INDEX_OPERATORS(GATHERD_DECLARE)
  GATHERD_ACL_TRIANGLE_OPERATORS(GATHERD_DECLARE)
#undef GATHERD_DECLARE
};

// Loads CANN for the rest of the process's life, or fails with NOT_FOUND.
absl::StatusOr<Api> Load();

}  // namespace gatherd::ascend::acl

#endif  // GATHERD_KERNELS_ASCEND_ACL_H_
