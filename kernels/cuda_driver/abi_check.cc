// Compiles only if driver.h agrees with the toolkit's header.

#include <cuda.h>

#include <cstddef>
#include <type_traits>

#include "kernels/cuda_driver/driver.h"

namespace gatherd::cuda_driver {
namespace {

template <typename Ours, typename Theirs>
constexpr bool kPassedAlike =
    sizeof(Ours) == sizeof(Theirs) &&
    std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;

template <typename... Ours, typename... Theirs>
constexpr bool CalledAlike(Code (* /*ours*/)(Ours...),
                           CUresult (* /*theirs*/)(Theirs...)) {
  return (kPassedAlike<Ours, Theirs> && ...);
}

#define GATHERD_COMPARE(name, signature) \
  static_assert(                         \
      CalledAlike(std::add_pointer_t<signature>(), decltype (&::name)()));
GATHERD_CUDA_DRIVER(GATHERD_COMPARE)
#undef GATHERD_COMPARE

static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kPosixDescriptor == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(Location().type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(Properties().type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(Access().flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

static_assert(sizeof(Uuid) == sizeof(CUuuid));
static_assert(sizeof(Access) == sizeof(CUmemAccessDesc));
static_assert(sizeof(Properties) == sizeof(CUmemAllocationProp));
static_assert(offsetof(Properties, location) ==
              offsetof(CUmemAllocationProp, location));

}  // namespace
}  // namespace gatherd::cuda_driver
