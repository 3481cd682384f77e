#include "server/devices/worker_device.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "kernels/plan/sectors.h"
#include "server/devices/supervisor.h"
#include "server/devices/worker_commands.h"

namespace gatherd {
namespace {

using Lane = Supervisor::Lane;

class WorkerDevice final : public Device {
 public:
  WorkerDevice(std::string name, WorkerOptions options, MemoryPool pool,
               std::vector<Buffer> areas, ThreadPool& threads,
               Broadcast& health_changes)
      : name_(std::move(name)),
        uuid_(options.uuid),
        pool_(std::move(pool)),
        threads_(threads),
        commands_(*this, pool_,
                  [this](worker::BufferId id) { supervisor_.Free(id); }),
        supervisor_(
            name_, std::move(options), std::move(areas),
            [this](Lane& lane) { return commands_.Restore(lane); }, threads,
            health_changes) {}

  ~WorkerDevice() override { commands_.Close(); }

  const std::string& name() const override { return name_; }

  bool is_local() const override { return false; }

  DeviceState state() const override {
    DeviceState state = supervisor_.state();
    state.uuid = uuid_;
    commands_.AddCounters(state);
    return state;
  }

  std::shared_ptr<DeviceCopy> NewCopy(
      std::shared_ptr<Storage> storage) override {
    return commands_.NewCopy(std::move(storage));
  }

  // The lanes' threads do all the work.
  Cost CostOf(const Plan& /*plan*/) const override { return {}; }

  Task<absl::Status> Upload(const Snapshot& snapshot,
                            const Requester& requester) override {
    if (snapshot.copy() == nullptr) co_return absl::OkStatus();
    const auto place = [&](Lane& lane) {
      return commands_.Place(snapshot, lane);
    };
    co_return co_await supervisor_.Perform(place, requester);
  }

  Task<absl::Status> Run(std::span<const PassPart> parts,
                         const Requester& requester) override {
    for (const auto& [pass, range, destination] : parts) {
      GATHERD_CO_RETURN_IF_ERROR(co_await RunInPieces(
          *pass, range, destination, /*keep=*/nullptr, requester));
    }
    co_return absl::OkStatus();
  }

  Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                             const Requester& requester) override {
    const Destination host = result.bytes();
    co_return co_await RunInPieces(pass, {0, pass.plan.size()}, host, &result,
                                   requester);
  }

  Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const Requester& requester) override {
    absl::StatusOr<std::string> name;
    const auto ask = [&](Lane& lane) {
      name = commands_.NameKernel(pass, lane);
      return name.status();
    };
    GATHERD_CO_RETURN_IF_ERROR(co_await supervisor_.Perform(ask, requester));
    co_return name;
  }

 private:
  // A fault resumes at the piece that it hit.
  Task<absl::Status> RunInPieces(const Pass& pass, Range range,
                                 const Destination& destination,
                                 const Snapshot* keep,
                                 const Requester& requester) {
    const int64_t width = WidthOf(pass.plan.type.dtype);
    for (Range piece{range.begin, range.begin}; piece.end < range.end;) {
      piece = WorkerCommands::FirstPiece(pass.plan, {piece.end, range.end},
                                         destination);
      const int64_t offset = (piece.begin - range.begin) * width;
      if (!pass.source.outdated()) {
        const auto run_piece = [&](Lane& lane) {
          return commands_.Run(pass, piece, destination, offset, keep, lane);
        };
        const absl::Status status =
            co_await supervisor_.Perform(run_piece, requester);
        if (status.ok()) {
          supervisor_.NoteSuccess();
          continue;
        }
        if (ReasonOf(status) != Reason::kGenerationLost) co_return status;
      }
      GATHERD_CO_RETURN_IF_ERROR(co_await RunOutdated(pass, piece, destination,
                                                      offset, keep, requester));
    }
    co_return absl::OkStatus();
  }

  // Only the host has the before-images, so it computes the piece.
  Task<absl::Status> RunOutdated(const Pass& pass, Range piece,
                                 const Destination& destination, int64_t offset,
                                 const Snapshot* keep,
                                 const Requester& requester) {
    if (!pass.source.outdated() ||
        std::ranges::any_of(TablesOf(pass.plan), &Buffer::absent))
      co_return GenerationLostError();
    co_await threads_.Enter(/*quick=*/false, requester.client);
    const TensorType type{pass.plan.type.dtype, {piece.size()}};
    if (const auto* host = std::get_if<Buffer>(&destination)) {
      GATHERD_CO_RETURN_IF_ERROR(
          RunOnHost(pass, piece, host->data() + offset, requester.stop));
      if (keep == nullptr) co_return absl::OkStatus();
      const Range sectors = SectorsOver(offset, type.byte_size());
      keep->copy()->MarkChanged(std::ranges::to<std::vector>(
          std::views::iota(sectors.begin, sectors.end)));
      co_return absl::OkStatus();
    }
    GATHERD_CO_ASSIGN_OR_RETURN(const Tensor rows,
                                Tensor::Allocate(type, pool_, sharing()));
    GATHERD_CO_RETURN_IF_ERROR(
        RunOnHost(pass, piece, rows.buffer.data(), requester.stop));
    const Pass copy{this, Plan::Identity(type),
                    Storage::Create(rows.buffer, *this)};
    const auto run_copy = [&](Lane& lane) {
      return commands_.Run(copy, {0, piece.size()}, destination, offset,
                           nullptr, lane);
    };
    co_return co_await supervisor_.Perform(run_copy, requester);
  }

  const std::string name_;
  const std::string uuid_;
  const MemoryPool pool_;
  ThreadPool& threads_;
  WorkerCommands commands_;
  Supervisor supervisor_;  // Last, since its threads use the rest.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeWorkerDevice(
    std::string name, WorkerOptions options, const MemoryPool& pool,
    ThreadPool& threads, Broadcast& health_changes) {
  std::vector<Buffer> areas(worker::kLanes);
  for (Buffer& area : areas) {
    GATHERD_ASSIGN_OR_RETURN(
        area, pool.Allocate(worker::kAreaBytes, Sharing::kShared));
  }
  return std::make_unique<WorkerDevice>(std::move(name), std::move(options),
                                        pool, std::move(areas), threads,
                                        health_changes);
}

}  // namespace gatherd
