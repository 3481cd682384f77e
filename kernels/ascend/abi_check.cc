// Fails to compile if acl.h disagrees with CANN's headers. The build switches
// it on where ASCEND_HOME_PATH is set.

#ifdef GATHERD_HAVE_CANN_HEADERS

#include <acl/acl.h>
#include <acl/error_codes/rt_error_codes.h>

#include <type_traits>

#include "kernels/ascend/acl.h"

#if __has_include(<aclnn/acl_meta.h>)
#define GATHERD_HAVE_ACLNN_HEADERS
#include <aclnn/acl_meta.h>
#include <aclnnop/aclnn_embedding_bag.h>
#include <aclnnop/aclnn_index.h>
#include <aclnnop/aclnn_index_select.h>
#include <aclnnop/aclnn_tril.h>
#include <aclnnop/aclnn_triu.h>
#else
#pragma message("No aclnn headers: only the runtime's declarations are checked")
#endif

// Older headers lack this. In newer ones, another signature is a conflict.
extern "C" aclError aclrtDeviceGetUuid(int32_t, struct aclrtUuid*);

namespace gatherd::ascend::acl {
namespace {

// Respells a type of ours with CANN's names.
template <typename T>
struct Respell : std::type_identity<T> {};
template <typename T>
using Theirs = typename Respell<T>::type;
template <typename T>
struct Respell<T*> : std::type_identity<Theirs<T>*> {};
template <typename T>
struct Respell<const T> : std::type_identity<const Theirs<T>> {};
template <typename Result, typename... Parameters>
struct Respell<Result(Parameters...)>
    : std::type_identity<Theirs<Result>(Theirs<Parameters>...)> {};

#define GATHERD_SAME_TYPE(ours, theirs) \
  template <>                           \
  struct Respell<ours> : std::type_identity<theirs> {}
#define GATHERD_SAME_ENUM(ours, theirs)          \
  static_assert(sizeof(ours) == sizeof(theirs)); \
  GATHERD_SAME_TYPE(ours, theirs)
#define GATHERD_SAME_VALUE(ours, theirs) \
  static_assert(static_cast<int64_t>(ours) == static_cast<int64_t>(theirs))
// A cast, because CANN's C++ headers overload some of the names.
#define GATHERD_SAME_FUNCTION(name, signature) \
  using name##Matches = decltype(static_cast<Theirs<signature>*>(&::name));

template <typename T>
concept OtherSizeThanUuid = sizeof(T) != sizeof(Uuid);
static_assert(!OtherSizeThanUuid<aclrtUuid>);
GATHERD_SAME_TYPE(Uuid, aclrtUuid);

GATHERD_SAME_ENUM(DataType, aclDataType);
GATHERD_SAME_ENUM(Format, aclFormat);
GATHERD_SAME_ENUM(CopyKind, aclrtMemcpyKind);
GATHERD_SAME_ENUM(MallocPolicy, aclrtMemMallocPolicy);
GATHERD_SAME_ENUM(MemoryKind, aclrtMemAttr);
GATHERD_SAME_ENUM(ErrorLevel, aclrtLastErrLevel);

GATHERD_SAME_VALUE(DataType::kFloat, ACL_FLOAT);
GATHERD_SAME_VALUE(DataType::kInt8, ACL_INT8);
GATHERD_SAME_VALUE(DataType::kInt16, ACL_INT16);
GATHERD_SAME_VALUE(DataType::kInt32, ACL_INT32);
GATHERD_SAME_VALUE(DataType::kInt64, ACL_INT64);
GATHERD_SAME_VALUE(Format::kNd, ACL_FORMAT_ND);
GATHERD_SAME_VALUE(CopyKind::kHostToDevice, ACL_MEMCPY_HOST_TO_DEVICE);
GATHERD_SAME_VALUE(CopyKind::kDeviceToHost, ACL_MEMCPY_DEVICE_TO_HOST);
GATHERD_SAME_VALUE(MallocPolicy::kHugeFirst, ACL_MEM_MALLOC_HUGE_FIRST);
GATHERD_SAME_VALUE(MemoryKind::kHbm, ACL_HBM_MEM);
GATHERD_SAME_VALUE(ErrorLevel::kThread, ACL_RT_THREAD_LEVEL);
GATHERD_SAME_VALUE(kStopOnFailure, ACL_STOP_ON_FAILURE);

GATHERD_SAME_VALUE(kSuccess, ACL_SUCCESS);
GATHERD_SAME_VALUE(kInvalidParameter, ACL_ERROR_INVALID_PARAM);
GATHERD_SAME_VALUE(kUninitialized, ACL_ERROR_UNINITIALIZE);
GATHERD_SAME_VALUE(kRepeatedInit, ACL_ERROR_REPEAT_INITIALIZE);
GATHERD_SAME_VALUE(kRuntimeInvalidParameter, ACL_ERROR_RT_PARAM_INVALID);
GATHERD_SAME_VALUE(kNoContext, ACL_ERROR_RT_CONTEXT_NULL);
GATHERD_SAME_VALUE(kForeignStream, ACL_ERROR_RT_STREAM_CONTEXT);
GATHERD_SAME_VALUE(kMisaligned, ACL_ERROR_RT_ADDR_UNALIGNED);
GATHERD_SAME_VALUE(kInvalidHandle, ACL_ERROR_RT_INVALID_HANDLE);
GATHERD_SAME_VALUE(kBadAlloc, ACL_ERROR_BAD_ALLOC);
GATHERD_SAME_VALUE(kUnsupported, ACL_ERROR_FEATURE_UNSUPPORTED);
GATHERD_SAME_VALUE(kRuntimeUnsupported, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
GATHERD_SAME_VALUE(kMemoryAllocation, ACL_ERROR_RT_MEMORY_ALLOCATION);
GATHERD_SAME_VALUE(kNoDevice, ACL_ERROR_RT_NO_DEVICE);
GATHERD_SAME_VALUE(kNoResource, ACL_ERROR_RT_RESOURCE_ALLOC_FAIL);
GATHERD_SAME_VALUE(kNoEvents, ACL_ERROR_RT_NO_EVENT_RESOURCE);
GATHERD_SAME_VALUE(kNoStreams, ACL_ERROR_RT_NO_STREAM_RESOURCE);
GATHERD_SAME_VALUE(kDeviceOutOfMemory, ACL_ERROR_RT_DEVICE_OOM);

GATHERD_ACL_RUNTIME(GATHERD_SAME_FUNCTION)
GATHERD_ACL_OPTIONAL_RUNTIME(GATHERD_SAME_FUNCTION)

#ifdef GATHERD_HAVE_ACLNN_HEADERS
GATHERD_SAME_TYPE(Tensor, aclTensor);
GATHERD_SAME_TYPE(TensorList, aclTensorList);
GATHERD_SAME_TYPE(Executor, aclOpExecutor);

GATHERD_ACL_DESCRIPTORS(GATHERD_SAME_FUNCTION)
GATHERD_ACL_INDEX_OPERATORS(GATHERD_SAME_FUNCTION)
GATHERD_ACL_TRIANGLE_OPERATORS(GATHERD_SAME_FUNCTION)
#endif

}  // namespace
}  // namespace gatherd::ascend::acl

#endif  // GATHERD_HAVE_CANN_HEADERS
