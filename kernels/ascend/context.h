// What the streams of one NPU share: its context, and whether it has been
// poisoned.

#ifndef GATHERD_KERNELS_ASCEND_CONTEXT_H_
#define GATHERD_KERNELS_ASCEND_CONTEXT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/ascend/acl.h"

namespace gatherd::ascend {

// Sorts a vendor's code into one of the three failures of backend.h.
absl::Status ToStatus(acl::Code code, absl::string_view message);

// Starts CANN, and counts at least one device. Fails with NOT_FOUND if there is
// none, and with UNAVAILABLE if CANN cannot tell.
absl::StatusOr<int> CountDevices(const acl::Api& api);

// Empty if CANN does not say. Needs CountDevices to have succeeded.
std::string DeviceUuid(const acl::Api& api, int ordinal);

class Context;

struct FreeOnDevice {
  Context* context = nullptr;

  void operator()(std::byte* address) const;
};

// A device address. The free is immediate, so no stream may still use it.
using Block = std::unique_ptr<std::byte, FreeOnDevice>;

// Thread-safe. Once poisoned it hands nothing back to the device, where tasks
// may still run and a reset may wait for ever; the process's exit does that.
class Context {
 public:
  static absl::StatusOr<std::unique_ptr<Context>> Open(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const acl::Api& api() const { return api_; }
  int64_t free_at_start() const { return free_at_start_; }  // In bytes.

  // Takes the result of the vendor's `function`, and clears the thread's error.
  absl::Status Check(absl::string_view function, acl::Code code);
  absl::Status CheckNotPoisoned() const;

  // Makes this the calling thread's context, which the methods below need.
  // CreateStream does so itself.
  absl::Status MakeCurrent();

  absl::StatusOr<acl::Stream> CreateStream();
  void DestroyStream(acl::Stream stream);

  // Afterwards the stream is idle, or else the context is poisoned.
  absl::Status Synchronize(acl::Stream stream);

  // Straight from the driver, and under no limit. `size` is above 0.
  absl::StatusOr<Block> Allocate(int64_t size);

  // These block, but do not wait for any stream.
  absl::Status Clear(std::byte* address, int64_t size);
  absl::Status CopyToDevice(std::span<const std::byte> from, std::byte* to);
  absl::Status CopyToHost(const std::byte* from, std::span<std::byte> to);

 private:
  friend FreeOnDevice;

  explicit Context(const acl::Api& api) : api_(api) {}

  absl::Status Start(int ordinal);

  const acl::Api api_;
  std::optional<int> ordinal_;  // Set once the device needs a reset.
  acl::Context handle_ = nullptr;
  int64_t free_at_start_ = 0;
  std::atomic<bool> poisoned_ = false;
};

}  // namespace gatherd::ascend

#endif  // GATHERD_KERNELS_ASCEND_CONTEXT_H_
