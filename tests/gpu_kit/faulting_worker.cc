// The CUDA worker, except that a marked request first faults the GPU. The real
// back end then has to notice, as it would after a fault in its own kernels.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "base/status.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/vendor.h"
#include "server/worker/worker.h"
#include "tests/gpu_kit/illegal_address.h"

namespace gatherd {
namespace {

// A result of this many elements marks a request. recovery.py sends one.
constexpr int64_t kMarkedSize = 7001;

class FaultingStream final : public DeviceStream {
 public:
  explicit FaultingStream(std::unique_ptr<DeviceStream> real)
      : real_(std::move(real)) {}

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) override {
    return real_->Allocate(size);
  }

  absl::Status Upload(std::span<const std::byte> bytes,
                      DeviceMemory& memory) override {
    return real_->Upload(bytes, memory);
  }

  absl::Status Patch(const DevicePatch& patch, DeviceMemory& memory) override {
    return real_->Patch(patch, memory);
  }

  absl::Status Run(const DevicePlan& plan, Range range,
                   const DeviceOutput& output) override {
    if (plan.plan.size() == kMarkedSize) WriteToIllegalAddress();
    return real_->Run(plan, range, output);
  }

 private:
  std::unique_ptr<DeviceStream> real_;
};

class FaultingBackend final : public Backend {
 public:
  explicit FaultingBackend(std::unique_ptr<Backend> real)
      : real_(std::move(real)) {}

  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> area) override {
    GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<DeviceStream> stream,
                             real_->OpenStream(area));
    return std::make_unique<FaultingStream>(std::move(stream));
  }

  absl::StatusOr<std::unique_ptr<PinnedRange>> Pin(
      std::span<std::byte> bytes) override {
    return real_->Pin(bytes);
  }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int fd,
                                                       int64_t size) override {
    return real_->Import(fd, size);
  }

  int64_t memory_used() const override { return real_->memory_used(); }
  int64_t memory_limit() const override { return real_->memory_limit(); }

 private:
  std::unique_ptr<Backend> real_;
};

absl::StatusOr<std::unique_ptr<Backend>> Open(int ordinal,
                                              int64_t memory_limit) {
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                           cuda::GetVendor().open(ordinal, memory_limit));
  return std::make_unique<FaultingBackend>(std::move(backend));
}

}  // namespace
}  // namespace gatherd

int main(int argc, char** argv) {
  gatherd::Vendor vendor = gatherd::cuda::GetVendor();
  vendor.open = gatherd::Open;
  return gatherd::worker::Main(argc, argv, vendor);
}
