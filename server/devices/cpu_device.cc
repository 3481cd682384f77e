#include "server/devices/cpu_device.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/gather.h"
#include "server/async/waiter.h"
#include "server/devices/pass.h"

namespace gatherd {
namespace {

absl::Status Gather(const Pass& pass, Range range, std::byte* destination,
                    const Requester& requester) {
  constexpr int64_t kBytesBetweenChecks = int64_t{64} << 20;
  const int64_t width = WidthOf(pass.plan.type.dtype);
  while (range.size() > 0) {
    GATHERD_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
    const int64_t count = std::min(range.size(), kBytesBetweenChecks / width);
    cpu::Gather(pass.plan, pass.source.bytes().bytes(),
                {range.begin, range.begin + count}, destination);
    range.begin += count;
    destination += count * width;
  }
  return absl::OkStatus();
}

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

  std::shared_ptr<DeviceCopy> NewCopy(
      const Buffer& /*bytes*/,
      std::shared_ptr<const Origin> /*origin*/) override {
    return nullptr;
  }

  Cost CostOf(const Plan& plan) const override {
    constexpr Cost kPiece{25};
    // So little is quick whatever the plan, and counting would take longer.
    constexpr int64_t kFewBytes = 64 << 10;
    const int64_t bytes = plan.type.byte_size();
    return bytes <= kFewBytes ? CostOfBytes(bytes)
                              : kPiece * cpu::CountPieces(plan);
  }

  Task<absl::Status> Upload(const Snapshot& /*snapshot*/,
                            const Requester& /*requester*/) override {
    co_return absl::OkStatus();
  }

  Task<absl::Status> Run(const Pass& pass, Range range,
                         const Destination& destination,
                         const Requester& requester) override {
    co_return Gather(pass, range, std::get<Buffer>(destination).data(),
                     requester);
  }

  Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                             const Requester& requester) override {
    co_return Gather(pass, {0, pass.plan.size()}, result.bytes().data(),
                     requester);
  }

  Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const Requester& /*requester*/) override {
    co_return cpu::NameKernel(pass.plan);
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
