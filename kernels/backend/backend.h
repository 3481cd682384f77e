// What a vendor's code gives to a worker process: memory, streams and the
// masked gather on one accelerator. It never sees requests, names or retries.
//
// Every method fails in one of three ways:
//   RESOURCE_EXHAUSTED  out of device memory
//   INTERNAL            this call failed, and nothing else is affected
//   PoisonedError       the process must be replaced
// After the first two, the call has freed what it took and left no error
// behind.

#ifndef GATHERD_KERNELS_BACKEND_BACKEND_H_
#define GATHERD_KERNELS_BACKEND_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/plan/plan.h"

namespace gatherd {

inline absl::Status PoisonedError(absl::string_view message) {
  return absl::DataLossError(message);
}
inline bool IsPoisoned(const absl::Status& status) {
  return absl::IsDataLoss(status);
}

// An allocation on the device, which all of its back end's streams may read. It
// is destroyed by a thread that has a stream, while no call uses it, and before
// the back end is.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
};

struct DevicePlan {
  const Plan& plan;  // Its tables are readable on the host too.
  const DeviceMemory& source;
  std::span<const DeviceMemory* const>
      tables;  // The copies of TablesOf(plan), in order.
};

// Belongs to the thread that opened it. Streams run side by side. Each call has
// synchronised by the time it returns, so a fault is tied to its call.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  // `size` is above 0.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) = 0;

  // Fills all of `memory` from ordinary, read-only host memory.
  virtual absl::Status Upload(std::span<const std::byte> bytes,
                              DeviceMemory& memory) = 0;

  // Writes `range` of the output, which is not empty and fits, to the start of
  // the stream's result area. With `keep`, which is as large as the whole
  // output, the bytes also go to their place there; that is then a multiple
  // of 64.
  virtual absl::Status Run(const DevicePlan& plan, Range range,
                           DeviceMemory* keep) = 0;
};

// One device's context. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  // `result_area` is page-aligned shared memory that outlives the stream.
  virtual absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> result_area) = 0;

  // The bytes that live allocations and running calls hold; 0 when there are
  // none.
  virtual int64_t memory_used() const = 0;
  virtual int64_t memory_limit() const = 0;
};

// How a worker program finds its devices.
struct Vendor {
  // What device names start with: "cuda" or "npu".
  absl::string_view kind;

  // At least 1, or an error that tells an operator why there is none.
  absl::StatusOr<int> (*count_devices)();

  // A `memory_limit` of 0 stands for most of the device's memory.
  absl::StatusOr<std::unique_ptr<Backend>> (*open)(int ordinal,
                                                   int64_t memory_limit);

  // Names the kernel that DeviceStream::Run would choose, in a few words.
  std::string (*name_kernel)(const Plan& plan, Range range,
                             int64_t source_bytes);
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_BACKEND_BACKEND_H_
