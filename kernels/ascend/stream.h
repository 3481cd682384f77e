#ifndef GATHERD_KERNELS_ASCEND_STREAM_H_
#define GATHERD_KERNELS_ASCEND_STREAM_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/pool.h"
#include "kernels/backend/backend.h"

namespace gatherd::ascend {

// Both arguments outlive the stream.
absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStreamOn(Context& context,
                                                           Pool& pool);

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_STREAM_H_
