#include "server/devices/cpu_device.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/cpu/gather.h"

namespace gatherd {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(MemoryPool pool) : pool_(std::move(pool)) {}

  const std::string& name() const override { return name_; }

  bool is_local() const override { return true; }

  DeviceState state() const override {
    return {.memory_used = pool_.bytes_in_use(),
            .memory_limit = pool_.limit_bytes(),
            .bytes_allocated = pool_.bytes_allocated()};
  }

  absl::StatusOr<Residency> Upload(
      const Buffer& /*buffer*/, const Cancellation& /*cancellation*/) override {
    return Residency();
  }

  absl::Status Run(const Plan& plan, const Buffer& source, Range range,
                   std::byte* destination,
                   const Cancellation& cancellation) override {
    constexpr int64_t kBytesBetweenChecks = int64_t{64} << 20;
    const int64_t width = WidthOf(plan.type.dtype);
    while (range.size() > 0) {
      GATHERD_RETURN_IF_ERROR(cancellation.Check());
      const int64_t count = std::min(range.size(), kBytesBetweenChecks / width);
      cpu::Gather(plan, source.bytes(), {range.begin, range.begin + count},
                  destination);
      range.begin += count;
      destination += count * width;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Residency> Compute(const Plan& plan, const Buffer& source,
                                    const Buffer& result,
                                    const Cancellation& cancellation) override {
    GATHERD_RETURN_IF_ERROR(
        Run(plan, source, {0, plan.size()}, result.data(), cancellation));
    return Residency();
  }

  absl::StatusOr<std::string> NameKernel(
      const Plan& plan, const Buffer& /*source*/,
      const Cancellation& /*cancellation*/) override {
    return cpu::NameKernel(plan);
  }

 private:
  const std::string name_ = "cpu";
  const MemoryPool pool_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(MemoryPool pool) {
  return std::make_unique<CpuDevice>(std::move(pool));
}

}  // namespace gatherd
