#ifndef GATHERD_KERNELS_ASCEND_VENDOR_H_
#define GATHERD_KERNELS_ASCEND_VENDOR_H_

#include "kernels/backend/backend.h"

namespace gatherd::ascend {

// Ascend NPUs. CANN is loaded only when one of the vendor's functions is
// called.
Vendor GetVendor();

// Ends CANN for the whole process, once every back end is gone. Call it last in
// main: CANN may fault at exit without it, or if a static destructor calls it.
void Finalize();

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_VENDOR_H_
