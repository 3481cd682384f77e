#include "server/devices/worker_commands.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "base/status.h"
#include "kernels/plan/sectors.h"
#include "kernels/tensor/block.h"

namespace gatherd {
namespace {

using worker::Command;
using worker::Region;

// A stop and the other callers wait for one command, which this keeps to a few
// milliseconds.
constexpr int64_t kLargestPiece = int64_t{256} << 20;

// Less is copied out of the lane's area sooner than its block is pinned.
constexpr int64_t kSmallestDirect = 256 << 10;

// Whether the device writes there itself. It never may to a tensor's host copy.
bool IsDirect(const Buffer& destination) {
  const Block* block = destination.shared_block();
  return block != nullptr && block->sharing() != Sharing::kShared &&
         destination.size() >= kSmallestDirect;
}

void Describe(Region& region, worker::BufferId buffer, int64_t offset,
              int64_t size) {
  region.set_buffer(buffer);
  region.set_offset(offset);
  region.set_size(size);
}

}  // namespace

// The copies that any worker has had. It outlives the device, as a pool's
// blocks and their copies may.
struct WorkerCommands::Register {
  Mutex mutex;
  std::function<void(worker::BufferId)> free ABSL_GUARDED_BY(mutex);
  absl::flat_hash_map<worker::BufferId, std::weak_ptr<Copy>> placed
      ABSL_GUARDED_BY(mutex);
};

// One of the worker's buffers. A new worker lacks it until it is placed again.
struct WorkerCommands::Copy final : DeviceCopy,
                                    std::enable_shared_from_this<Copy> {
  // Without a storage, it stands for a mapping of the host's memory.
  Copy(WorkerCommands& commands, std::shared_ptr<Storage> storage)
      : all(commands.register_),
        id(++commands.last_id_),
        size(storage == nullptr ? 0 : storage->bytes().size()),
        origin(storage == nullptr ? nullptr : storage->origin()),
        storage(std::move(storage)) {}

  ~Copy() override {
    const MutexLock lock(all->mutex);
    if (all->placed.erase(id) > 0 && all->free != nullptr) all->free(id);
  }

  void MarkChanged(std::span<const int64_t> sectors) override {
    const MutexLock lock(changes_mutex);
    for (const int64_t sector : sectors) changes.Add(sector);
  }

  // Waits for a write that is under way, which marks its sectors before it
  // ends.
  std::vector<int64_t> TakeChanges() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const std::shared_lock reading(storage->gate());
    changes_mutex.Lock();
    std::vector<int64_t> sectors = changes.Take();
    changes_mutex.Unlock();
    if (twin.size() == 0) return sectors;
    for (const int64_t sector : sectors) {
      std::ranges::copy(SectorOf(storage->bytes().bytes(), sector),
                        twin.data() + sector * kSectorBytes);
    }
    return sectors;
  }

  const std::shared_ptr<Register> all;
  const worker::BufferId id;
  const int64_t size;
  const Origin* const origin;
  const std::shared_ptr<Storage> storage;
  std::atomic<int64_t> generation = 0;  // Of the last worker that had it.
  Mutex mutex;                          // Held while it is being placed.
  // The host's bytes once more, in a memfd, unless they lie in one themselves.
  Buffer twin ABSL_GUARDED_BY(mutex);
  Gate gate;  // Between a patch and the commands that read the device's bytes.
  Mutex changes_mutex;
  SectorSet changes ABSL_GUARDED_BY(changes_mutex);
};

WorkerCommands::WorkerCommands(Device& device, MemoryPool pool,
                               std::function<void(worker::BufferId)> free)
    : device_(device),
      pool_(std::move(pool)),
      register_(std::make_shared<Register>()) {
  const MutexLock lock(register_->mutex);
  register_->free = std::move(free);
}

void WorkerCommands::Close() {
  const MutexLock lock(register_->mutex);
  register_->free = nullptr;
}

std::shared_ptr<DeviceCopy> WorkerCommands::NewCopy(
    std::shared_ptr<Storage> storage) {
  return std::make_shared<Copy>(*this, std::move(storage));
}

absl::Status WorkerCommands::Place(const Snapshot& snapshot, Lane& lane) {
  return Place(CopyOf(snapshot), lane);
}

Range WorkerCommands::FirstPiece(const Plan& plan, Range range,
                                 const Destination& destination) {
  const auto* host = std::get_if<Buffer>(&destination);
  const int64_t width = WidthOf(plan.type.dtype);
  if (host != nullptr && !IsDirect(*host))
    range.end =
        std::min(range.end, range.begin + worker::kAreaResultBytes / width);
  // The next piece must start on a multiple of 64 bytes.
  const int64_t bytes = ElementsWithin(plan, range, kLargestPiece) * width;
  return {range.begin,
          std::min(range.end, range.begin + (bytes + 63) / 64 * 64 / width)};
}

absl::Status WorkerCommands::Run(const Pass& pass, Range range,
                                 const Destination& destination, int64_t offset,
                                 const Snapshot* keep, Lane& lane) {
  const int64_t size = range.size() * WidthOf(pass.plan.type.dtype);
  GATHERD_ASSIGN_OR_RETURN(Command command, Prepare(pass, range, lane));
  GATHERD_ASSIGN_OR_RETURN(const auto reading, HoldSource(pass));
  if (const auto* slot = std::get_if<DeviceSlot>(&destination)) {
    GATHERD_RETURN_IF_ERROR(Place(slot->block, lane));
    Describe(*command.mutable_to_device(), CopyOf(slot->block).id,
             slot->offset + offset, size);
    return Call(command, -1, lane);
  }

  const auto& whole = std::get<Buffer>(destination);
  const Buffer host = whole.Part(offset, size);
  const bool direct = IsDirect(whole);
  command.mutable_to_host()->set_size(size);
  if (direct)
    GATHERD_RETURN_IF_ERROR(Map(host, *command.mutable_to_host(), lane));
  absl::Status status;
  if (keep == nullptr) {
    status = Call(command, -1, lane);
  } else if (Copy& kept = CopyOf(*keep); kept.generation == 0) {
    const MutexLock lock(kept.mutex);
    status = Make(kept, command, whole.fd(), lane);
  } else {
    // After a fault, the next worker gets the earlier pieces from the host.
    GATHERD_RETURN_IF_ERROR(Place(kept, lane));
    Describe(*command.mutable_to_device(), kept.id, offset, size);
    status = Call(command, -1, lane);
  }
  if (direct && IsWorkerLost(status)) lane.HoldUntilExit(host);
  GATHERD_RETURN_IF_ERROR(status);
  if (!direct) std::memcpy(host.data(), lane.area(), size);
  bytes_downloaded_ += size;
  return absl::OkStatus();
}

absl::StatusOr<std::string> WorkerCommands::NameKernel(const Pass& pass,
                                                       Lane& lane) {
  GATHERD_ASSIGN_OR_RETURN(Command command,
                           Prepare(pass, {0, pass.plan.size()}, lane));
  command.set_kind(Command::KIND_NAME);
  GATHERD_RETURN_IF_ERROR(Call(command, -1, lane));
  return lane.reply().kernel();
}

absl::Status WorkerCommands::Restore(Lane& lane) {
  std::vector<std::weak_ptr<Copy>> copies;
  {
    const MutexLock lock(register_->mutex);
    copies.append_range(std::views::values(register_->placed));
  }
  for (const std::weak_ptr<Copy>& weak : copies) {
    const std::shared_ptr<Copy> copy = weak.lock();
    // A recipe may be what faulted, so it waits for its own request.
    if (copy == nullptr || copy->origin != nullptr) continue;
    absl::Status status = Place(*copy, lane);
    // After any other failure, the copy's next reader tries again.
    if (IsWorkerLost(status)) return status;
  }
  return absl::OkStatus();
}

void WorkerCommands::AddCounters(DeviceState& state) const {
  state.commands = commands_;
  state.bytes_allocated = bytes_allocated_;
  state.bytes_uploaded = bytes_uploaded_;
  state.bytes_downloaded = bytes_downloaded_;
}

WorkerCommands::Copy& WorkerCommands::CopyOf(const Snapshot& snapshot) {
  return static_cast<Copy&>(*snapshot.copy());
}

absl::Status WorkerCommands::Place(Copy& copy, Lane& lane) {
  const MutexLock lock(copy.mutex);
  if (copy.storage == nullptr) return absl::OkStatus();  // See Map.
  const std::vector<int64_t> changes = copy.TakeChanges();
  if (copy.generation == lane.generation()) {
    const absl::Status status = Patch(copy, changes, lane);
    if (!status.ok()) copy.MarkChanged(changes);
    return status;
  }
  if (const auto* recipe = std::get_if<Recipe>(copy.origin))
    return Recompute(*recipe, copy, lane);

  if (const auto* fd = std::get_if<UniqueFd>(copy.origin)) {
    Command command;
    command.set_kind(Command::KIND_IMPORT);
    absl::Status status = Make(copy, command, fd->get(), lane);
    if (status.ok() || IsWorkerLost(status)) return status;
    return WithReason(Reason::kGpuBlockRefused,
                      absl::FailedPreconditionError(status.message()));
  }
  return Upload(copy, lane);
}

// A write may tear what the worker reads here, but marks those sectors.
absl::Status WorkerCommands::Upload(Copy& copy, Lane& lane) {
  constexpr int64_t kPieceBytes = 16 << 20;  // What a write may wait for.
  copy.mutex.AssumeHeld();
  const Buffer& host = copy.storage->bytes();
  if (host.fd() < 0 && copy.twin.size() == 0) {
    GATHERD_ASSIGN_OR_RETURN(copy.twin,
                             pool_.Allocate(copy.size, Sharing::kShared));
    std::byte* to = copy.twin.data();
    for (const auto piece : std::views::chunk(host.bytes(), kPieceBytes)) {
      const std::shared_lock reading(copy.storage->gate());
      to = std::ranges::copy(piece, to).out;
    }
  }
  Command command;
  command.set_kind(Command::KIND_UPLOAD);
  GATHERD_RETURN_IF_ERROR(
      Make(copy, command, std::max(host.fd(), copy.twin.fd()), lane));
  bytes_uploaded_ += copy.size;
  return absl::OkStatus();
}

absl::Status WorkerCommands::Patch(Copy& copy, std::span<const int64_t> sectors,
                                   Lane& lane) {
  constexpr int64_t kMostSectors =
      kMaxAreaOperandBytes / (kSectorBytes + sizeof(int64_t)) - 1;
  if (sectors.empty()) return absl::OkStatus();
  const std::unique_lock patching(copy.gate);
  for (const std::span<const int64_t> part :
       std::views::chunk(sectors, kMostSectors)) {
    const auto list_size = static_cast<int64_t>(part.size_bytes());
    const int64_t size = std::ssize(part) * kSectorBytes;
    const int64_t at = worker::kAreaResultBytes + (list_size + 63) / 64 * 64;
    std::memcpy(lane.area() + worker::kAreaResultBytes, part.data(), list_size);
    {
      const std::shared_lock reading(copy.storage->gate());
      PackSectors(copy.storage->bytes().bytes(), part, lane.area() + at);
    }
    Command command;
    command.set_kind(Command::KIND_PATCH);
    Describe(*command.add_tables(), 0, worker::kAreaResultBytes, list_size);
    Describe(*command.mutable_source(), 0, at, size);
    command.mutable_to_device()->set_buffer(copy.id);
    GATHERD_RETURN_IF_ERROR(Call(command, -1, lane));
    bytes_uploaded_ += size;
  }
  return absl::OkStatus();
}

absl::Status WorkerCommands::Recompute(const Recipe& recipe, Copy& copy,
                                       Lane& lane) {
  Pass pass{&device_, recipe.plan, recipe.source.On(device_)};
  for (const Snapshot& table : recipe.tables)
    pass.tables.push_back(table.On(device_));
  GATHERD_ASSIGN_OR_RETURN(Command command,
                           Prepare(pass, {0, pass.plan.size()}, lane));
  GATHERD_ASSIGN_OR_RETURN(const auto reading, HoldSource(pass));
  if (recipe.index_limit) command.set_index_limit(*recipe.index_limit);
  return Make(copy, command, -1, lane);
}

absl::StatusOr<Command> WorkerCommands::Prepare(const Pass& pass, Range range,
                                                Lane& lane) {
  Command command;
  command.set_kind(Command::KIND_RUN);
  worker::WritePlan(pass.plan, *command.mutable_plan());
  command.set_begin(range.begin);
  command.set_end(range.end);

  // What has never been on the device, and serves this command only, travels in
  // the area. That is filled last, since placing the rest may use it too.
  const bool only_command = range.size() == pass.plan.size();
  std::vector<std::pair<Storage*, int64_t>> in_area;
  int64_t area_end = worker::kAreaResultBytes;
  const auto bring = [&](const Snapshot& operand, Region& region) {
    Copy& copy = CopyOf(operand);
    if (!only_command || copy.generation != 0 || copy.origin != nullptr ||
        copy.size > worker::kAreaBytes - area_end) {
      Describe(region, copy.id, 0, copy.size);
      return Place(copy, lane);
    }
    Describe(region, 0, area_end, copy.size);
    in_area.emplace_back(copy.storage.get(), area_end);
    area_end += (copy.size + 63) / 64 * 64;
    return absl::OkStatus();
  };
  for (const Snapshot& table : pass.tables)
    GATHERD_RETURN_IF_ERROR(bring(table, *command.add_tables()));
  GATHERD_RETURN_IF_ERROR(bring(pass.source, *command.mutable_source()));
  for (const auto& [storage, offset] : in_area) {
    const std::shared_lock reading(storage->gate());
    std::ranges::copy(storage->bytes().bytes(), lane.area() + offset);
    bytes_uploaded_ += storage->bytes().size();
  }
  return command;
}

// If no write has begun by now, all that Prepare has brought is of the pass's
// generation.
absl::StatusOr<std::shared_lock<Gate>> WorkerCommands::HoldSource(
    const Pass& pass) {
  std::shared_lock reading(CopyOf(pass.source).gate);
  if (pass.source.outdated()) return GenerationLostError();
  return reading;
}

absl::Status WorkerCommands::Map(const Buffer& buffer, Region& region,
                                 Lane& lane) {
  Block& block = *buffer.shared_block();
  // It has no host bytes, which would keep the block alive for ever.
  const auto copy = std::static_pointer_cast<Copy>(block.AttachmentOf(
      this, [&] { return std::make_shared<Copy>(*this, nullptr); }));
  Describe(region, copy->id, buffer.data() - block.data(), buffer.size());
  const MutexLock lock(copy->mutex);
  if (copy->generation == lane.generation()) return absl::OkStatus();
  Command command;
  command.set_kind(Command::KIND_MAP);
  command.set_size(block.capacity());
  return Make(*copy, command, block.fd(), lane);
}

absl::Status WorkerCommands::Make(Copy& copy, Command& command, int fd,
                                  Lane& lane) {
  command.set_buffer(copy.id);
  if (copy.size > 0) command.set_size(copy.size);
  GATHERD_RETURN_IF_ERROR(Call(command, fd, lane));
  if (command.kind() != Command::KIND_IMPORT) bytes_allocated_ += copy.size;
  copy.generation = lane.generation();
  const MutexLock lock(register_->mutex);
  register_->placed.emplace(copy.id, copy.weak_from_this());
  return absl::OkStatus();
}

absl::Status WorkerCommands::Call(Command& command, int fd, Lane& lane) {
  ++commands_;
  return lane.Call(command, fd);
}

}  // namespace gatherd
