// What makes the stand-in driver a libcuda.so.1 that a client can load.

#include <cstdint>
#include <cstdlib>

#include "tests/standins/cuda/device.h"
#include "tests/standins/cuda/driver.h"

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
extern "C" [[gnu::visibility("default")]] int cuGetProcAddress(
    const char* name, void** function, int /*version*/, uint64_t /*flags*/) {
  using gatherd::standin::Gpu;
  // Python may end with results alive, which is no leak. Handlers run in
  // reverse, so the GPUs must exist before this one does.
  [[maybe_unused]] static const int kOnce = [] {
    for (int ordinal = 0; ordinal < Gpu::Count(); ++ordinal) Gpu::At(ordinal);
    return std::atexit([] {
      for (int ordinal = 0; ordinal < Gpu::Count(); ++ordinal)
        Gpu::At(ordinal).set_lost(true);
    });
  }();
  *function = gatherd::standin::FindDriverFunction(name);
  return 0;
}
