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
#include <optional>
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

// Host memory that the device can copy to at full speed, until this goes. It is
// destroyed as DeviceMemory is.
class PinnedRange {
 public:
  virtual ~PinnedRange() = default;
};

// The most that one call's operands may span in the stream's area.
inline constexpr int64_t kMaxAreaOperandBytes = int64_t{4} << 20;

// What a kernel reads: device memory, or else bytes that serve one call only.
// Those lie in the stream's area, on a multiple of 64.
struct Operand {
  const DeviceMemory* memory = nullptr;
  std::span<const std::byte> in_area = {};
};

struct DevicePlan {
  const Plan& plan;  // Its tables are readable on the host too, unless absent.
  Operand source;
  std::span<const Operand> tables;  // The copies of TablesOf(plan), in order.
};

// Where a range of the output goes: to the host, to the device or to both.
struct DeviceOutput {
  std::span<std::byte> host = {};  // Empty, or as large as the range.
  DeviceMemory* memory = nullptr;
  int64_t offset = 0;  // Of the range in `memory`; a multiple of 64.

  // If set, the output is int32 or int64 in `memory`, and the call fails with
  // OUT_OF_RANGE unless all of it lies in [0, index_limit). Only back ends that
  // can Import are asked for this.
  std::optional<int64_t> index_limit = std::nullopt;
};

// New contents for some of a tensor's sectors. Both parts lie in the stream's
// area, as operands do, and `bytes` comes after `sectors`.
struct DevicePatch {
  std::span<const int64_t> sectors;  // In order, and not empty.
  std::span<const std::byte> bytes;  // As PackSectors gives them.
};

// Belongs to the thread that opened it. Streams run side by side. Upload, Patch
// and Run have synchronised by the time they return, so a fault is tied to its
// call.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  // `size` is above 0. The memory is for this stream's next Upload or Run to
  // write, and until that has returned must be neither read nor destroyed.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) = 0;

  // Fills all of `memory` from ordinary, read-only host memory.
  virtual absl::Status Upload(std::span<const std::byte> bytes,
                              DeviceMemory& memory) = 0;

  // No other call may be using `memory`.
  virtual absl::Status Patch(const DevicePatch& patch,
                             DeviceMemory& memory) = 0;

  // `range` is not empty, and may have any size.
  virtual absl::Status Run(const DevicePlan& plan, Range range,
                           const DeviceOutput& output) = 0;
};

// One device's context. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  // `area` is page-aligned shared memory that outlives the stream. Small calls
  // are quickest if it is pinned, and their outputs go there.
  virtual absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> area) = 0;

  // Null if the back end has no use for pinning. `bytes` are whole pages.
  virtual absl::StatusOr<std::unique_ptr<PinnedRange>> Pin(
      std::span<std::byte> /*bytes*/) {
    return nullptr;
  }

  // Maps the first `size` bytes of device memory that a client has exported. It
  // does not count as used. The client may have sent any descriptor at all.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(
      int /*fd*/, int64_t /*size*/) {
    return absl::InternalError("this kind of device shares no memory");
  }

  // The bytes that live allocations and running calls hold; 0 when there are
  // none. A stream's own few buffers are left out, as the context's are.
  virtual int64_t memory_used() const = 0;
  virtual int64_t memory_limit() const = 0;
};

// How a worker program finds its devices.
struct Vendor {
  // What device names start with: "cuda" or "npu".
  absl::string_view kind;

  // At least 1, or an error that tells an operator why there is none. Any but
  // NOT_FOUND may pass, so the server asks again.
  absl::StatusOr<int> (*count_devices)();

  // As the vendor's tools print it, or empty if it is unknown. It opens no
  // context.
  std::string (*uuid_of)(int ordinal);

  // A `memory_limit` of 0 stands for most of the device's memory.
  absl::StatusOr<std::unique_ptr<Backend>> (*open)(int ordinal,
                                                   int64_t memory_limit);

  // Names the kernel that DeviceStream::Run would choose, in a few words.
  std::string (*name_kernel)(const Plan& plan, Range range,
                             int64_t source_bytes);
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_BACKEND_BACKEND_H_
