// Stands in for the CUDA driver's functions in kernels/cuda_driver/driver.h.

#ifndef GATHERD_TESTS_STANDINS_CUDA_DRIVER_H_
#define GATHERD_TESTS_STANDINS_CUDA_DRIVER_H_

namespace gatherd::standin {

// Null if there is none of that name.
void* FindDriverFunction(const char* name);

}  // namespace gatherd::standin

#endif  // GATHERD_TESTS_STANDINS_CUDA_DRIVER_H_
