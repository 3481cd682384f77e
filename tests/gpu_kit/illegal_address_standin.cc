#include "tests/gpu_kit/illegal_address.h"
#include "tests/standins/cuda/device.h"

namespace gatherd {

void WriteToIllegalAddress() { standin::Gpu::At(0).set_lost(true); }

}  // namespace gatherd
