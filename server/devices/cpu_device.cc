#include "server/devices/cpu_device.h"

#include <algorithm>
#include <utility>

#include "base/mutex.h"
#include "kernels/cpu/gather.h"
#include "kernels/cpu/pool_rows.h"
#include "kernels/plan/parallel.h"
#include "server/devices/cold_reads.h"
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
    if (plan.pooling) return kPiece * cpu::CountPoolingPieces(plan);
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

  Task<absl::Status> Run(std::span<const PassPart> parts,
                         const Requester& requester) override {
    if (!std::ranges::all_of(parts, [](const PassPart& part) {
          return IsWarm(*part.pass, part.range);
        })) {
      co_await disk_threads_.Switch(requester.client);
      co_return RunCold(parts, requester.stop);
    }
    // A thread that polls does not wait for a write, which may be long.
    co_await threads_.Enter(
        /*quick=*/std::ranges::none_of(
            parts,
            [](const PassPart& part) {
              return part.pass->source.storage()->gate().has_writer();
            }),
        requester.client);
    co_return RunTogether(parts, requester.stop);
  }

  Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                             const Requester& requester) override {
    const PassPart all{&pass, {0, pass.plan.size()}, result.bytes()};
    co_return co_await Run({&all, 1}, requester);
  }

  Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const Requester& /*requester*/) override {
    co_return pass.plan.pooling ? cpu::NamePoolingKernel(pass.plan)
                                : cpu::NameKernel(pass.plan);
  }

 private:
  // The parts share one parallel loop, so the cores meet once and not after
  // each.
  static absl::Status RunTogether(std::span<const PassPart> parts,
                                  const std::stop_token& stop) {
    const auto run = [&](const PassPart& part) {
      return RunOnHost(*part.pass, part.range,
                       std::get<Buffer>(part.destination).data(), stop);
    };
    if (parts.size() == 1) return run(parts.front());
    Cost cost{1};
    for (const PassPart& part : parts) cost += part.pass->cost();
    Mutex mutex;
    absl::Status result;
    const int64_t count = std::ssize(parts);
    ParallelFor(
        {0, count}, /*grain=*/1 + count * kPiece / cost, [&](Range some) {
          for (const PassPart& part : parts.subspan(some.begin, some.size())) {
            if (const absl::Status status = run(part); !status.ok()) {
              const MutexLock lock(mutex);
              result.Update(status);
            }
          }
        });
    return result;
  }

  static constexpr Cost kPiece{25};

  const std::string name_ = "cpu";
  const MemoryPool pool_;
  ThreadPool& threads_;
  // These mostly wait, so there are many, and no warm request queues for them.
  ThreadPool disk_threads_{/*cores=*/16};
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(MemoryPool pool, ThreadPool& threads) {
  return std::make_unique<CpuDevice>(std::move(pool), threads);
}

}  // namespace gatherd
