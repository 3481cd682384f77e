#ifndef GATHERD_TESTS_GPU_KIT_ILLEGAL_ADDRESS_H_
#define GATHERD_TESTS_GPU_KIT_ILLEGAL_ADDRESS_H_

namespace gatherd {

// Returns once the GPU has faulted, and leaves the error for others to find.
void WriteToIllegalAddress();

}  // namespace gatherd

#endif  // GATHERD_TESTS_GPU_KIT_ILLEGAL_ADDRESS_H_
