#ifndef GATHERD_BASE_DESCRIPTOR_LIMIT_H_
#define GATHERD_BASE_DESCRIPTOR_LIMIT_H_

#include <cstdint>

namespace gatherd {

// How many descriptors this process may have open.
int64_t DescriptorLimit();

// Raises that as far as the process is allowed to.
void RaiseDescriptorLimit();

// Whether `fd` is one of the last few numbers, which a server keeps for its own
// files, workers and metrics. The kernel gives out the lowest free number, so
// closing a client's socket or block that got such a one keeps them all free.
bool IsReservedDescriptor(int fd);

}  // namespace gatherd

#endif  // GATHERD_BASE_DESCRIPTOR_LIMIT_H_
