#include "server/devices/cpu_device.h"

#include <utility>

#include "kernels/cpu/gather.h"
#include "server/devices/pass.h"

namespace gatherd {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(MemoryPool pool, ThreadPool& threads)
      : pool_(std::move(pool)), threads_(threads) {}

  const std::string& name() const override { return name_; }

  bool is_local() const override { return true; }

  DeviceState state() const override {
    return {.memory_used = pool_.bytes_in_use(),
            .memory_limit = pool_.limit_bytes(),
            .bytes_allocated = pool_.bytes_allocated()};
  }

  std::shared_ptr<DeviceCopy> NewCopy(
      std::shared_ptr<Storage> /*storage*/) override {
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
    return Gather(pass, range, std::get<Buffer>(destination).data(), requester);
  }

  Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                             const Requester& requester) override {
    return Gather(pass, {0, pass.plan.size()}, result.bytes().data(),
                  requester);
  }

  Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const Requester& /*requester*/) override {
    co_return cpu::NameKernel(pass.plan);
  }

 private:
  Task<absl::Status> Gather(const Pass& pass, Range range,
                            std::byte* destination,
                            const Requester& requester) {
    // A thread that polls does not wait for a write, which may be long.
    co_await threads_.Enter(
        /*quick=*/!pass.source.storage()->gate().has_writer(),
        requester.client);
    co_return RunOnHost(pass, range, destination, requester.stop);
  }

  const std::string name_ = "cpu";
  const MemoryPool pool_;
  ThreadPool& threads_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(MemoryPool pool, ThreadPool& threads) {
  return std::make_unique<CpuDevice>(std::move(pool), threads);
}

}  // namespace gatherd
