#ifndef GATHERD_KERNELS_CPU_STORES_H_
#define GATHERD_KERNELS_CPU_STORES_H_

#include <cstdint>

namespace gatherd::cpu {

enum class Stores : uint8_t {
  kCached,
  kStreaming,  // Bypass the cache, which saves reading what is overwritten.
};

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_STORES_H_
