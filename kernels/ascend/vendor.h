#ifndef GATHERD_KERNELS_ASCEND_VENDOR_H_
#define GATHERD_KERNELS_ASCEND_VENDOR_H_

#include "kernels/backend/backend.h"

namespace gatherd::ascend {

// Ascend NPUs. CANN is loaded only when one of the vendor's functions is
// called; they fail with UNAVAILABLE if it or the device is missing.
Vendor GetVendor();

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_VENDOR_H_
