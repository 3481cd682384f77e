#include "server/worker/lanes.h"

#include <array>
#include <latch>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "base/mutex.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/spinner.h"
#include "base/status.h"
#include "server/worker/protocol.h"

namespace gatherd::worker {
namespace {

struct DeviceBuffer {
  Buffer host;  // Absent if only the device has the bytes.
  std::unique_ptr<PinnedRange> pinned = nullptr;
  std::unique_ptr<DeviceMemory> memory = nullptr;
};

// What the lanes share. The server frees a buffer only while no command uses
// it.
class Context {
 public:
  explicit Context(absl::StatusOr<std::unique_ptr<Backend>> backend)
      : backend_(std::move(backend)) {}

  // All else needs this to be OK.
  const absl::Status& opened() const { return backend_.status(); }
  Backend& backend() const { return **backend_; }

  void Add(BufferId id, DeviceBuffer buffer) {
    const MutexLock lock(mutex_);
    buffers_[id] = std::make_unique<DeviceBuffer>(std::move(buffer));
  }

  DeviceBuffer& At(BufferId id) {
    const MutexLock lock(mutex_);
    return *buffers_.at(id);
  }

  void Free(BufferId id) {
    Buffers::node_type freed;  // Outlives the lock.
    const MutexLock lock(mutex_);
    freed = buffers_.extract(id);
  }

  // Called by each lane as it ends, since freeing needs a thread with a stream.
  void FreeAllTogether() {
    lanes_running_.arrive_and_wait();
    const MutexLock lock(mutex_);
    buffers_.clear();
  }

  void Report(MemoryReport& report) {
    if (!backend_.ok()) return;
    const MutexLock lock(mutex_);
    report.set_sequence(++reports_);
    report.set_used((*backend_)->memory_used());
    report.set_limit((*backend_)->memory_limit());
  }

 private:
  using Buffers = absl::flat_hash_map<BufferId, std::unique_ptr<DeviceBuffer>>;

  const absl::StatusOr<std::unique_ptr<Backend>> backend_;
  std::latch lanes_running_{kLanes};
  Mutex mutex_;
  Buffers buffers_ ABSL_GUARDED_BY(mutex_);
  int64_t reports_ ABSL_GUARDED_BY(mutex_) = 0;
};

class Lane {
 public:
  Lane(const Vendor& vendor, Context& context)
      : vendor_(vendor), context_(context) {}

  // Returns when the server closes the socket.
  void Serve(int socket) {
    Spinner spinner(kSpinTime);
    while (const std::optional<SocketMessage> message =
               ReceiveMessage(socket)) {
      reply_.Clear();
      const absl::Status status = Execute(*message);
      reply_.set_version(kVersion);
      reply_.set_code(status.raw_code());
      reply_.set_message(std::string(status.message()));
      context_.Report(*reply_.mutable_memory());
      SendMessage(socket, reply_.SerializeAsString());
      spinner.Until([&] { return AwaitReadable(socket, {}); });
    }
    context_.FreeAllTogether();
  }

 private:
  absl::Status Execute(const SocketMessage& message) {
    GATHERD_ASSIGN_OR_RETURN(const Command command,
                             ParseCommand(message.bytes));
    GATHERD_RETURN_IF_ERROR(context_.opened());
    for (const BufferId id : command.frees()) context_.Free(id);
    DeviceBuffer made;
    GATHERD_RETURN_IF_ERROR(Execute(command, message.attached.get(), made));
    if (command.buffer() != 0) context_.Add(command.buffer(), std::move(made));
    return absl::OkStatus();
  }

  absl::Status Execute(const Command& command, int fd, DeviceBuffer& made) {
    switch (command.kind()) {
      case Command::KIND_OPEN:
        return Open(fd, command.size());
      case Command::KIND_UPLOAD:
        GATHERD_RETURN_IF_ERROR(Allocate(fd, command.size(), made));
        return stream_->Upload(made.host.bytes(), *made.memory);
      case Command::KIND_MAP:
        return MapAndPin(fd, command.size(), made);
      case Command::KIND_IMPORT:
        return Import(fd, command.size(), made);
      case Command::KIND_PATCH:
        return Patch(command);
      case Command::KIND_RUN:
      case Command::KIND_NAME:
        return Run(command, fd, made);
      default:
        return absl::OkStatus();
    }
  }

  absl::Status Open(int fd, int64_t size) {
    GATHERD_RETURN_IF_ERROR(MapAndPin(fd, size, area_));
    GATHERD_ASSIGN_OR_RETURN(stream_,
                             context_.backend().OpenStream(area_.host.bytes()));
    return absl::OkStatus();
  }

  // Without a memfd, the host will lack the bytes.
  absl::Status Allocate(int fd, int64_t size, DeviceBuffer& buffer) {
    buffer.host = Buffer::Absent(size);
    if (fd >= 0) {
      // Read-only, so that a faulting worker cannot damage the host copy.
      GATHERD_ASSIGN_OR_RETURN(buffer.host,
                               Buffer::Map(fd, size, Buffer::Access::kRead));
    }
    GATHERD_ASSIGN_OR_RETURN(buffer.memory, stream_->Allocate(size));
    return absl::OkStatus();
  }

  absl::Status MapAndPin(int fd, int64_t size, DeviceBuffer& buffer) {
    GATHERD_ASSIGN_OR_RETURN(buffer.host,
                             Buffer::Map(fd, size, Buffer::Access::kWrite));
    auto pinned = context_.backend().Pin(buffer.host.bytes());
    if (IsPoisoned(pinned.status())) return pinned.status();
    // Copies to memory that is not pinned are slower, but work.
    reply_.set_warning(std::string(pinned.status().message()));
    buffer.pinned = std::move(pinned).value_or(nullptr);
    return absl::OkStatus();
  }

  absl::Status Import(int fd, int64_t size, DeviceBuffer& buffer) {
    buffer.host = Buffer::Absent(size);
    GATHERD_ASSIGN_OR_RETURN(buffer.memory,
                             context_.backend().Import(fd, size));
    return absl::OkStatus();
  }

  absl::Status Patch(const Command& command) {
    const Tensor sectors{{}, OnHost(command.tables(0))};
    return stream_->Patch(
        {sectors.values<const int64_t>(), OnHost(command.source()).bytes()},
        *context_.At(command.to_device().buffer()).memory);
  }

  absl::Status Run(const Command& command, int fd, DeviceBuffer& made) {
    Plan plan = ReadPlan(command.plan());
    const Range range{command.begin(), command.end()};
    absl::InlinedVector<Buffer, 4> on_host;
    absl::InlinedVector<Operand, 4> tables;
    for (const Region& table : command.tables()) {
      on_host.push_back(OnHost(table));
      tables.push_back(OperandIn(table));
    }
    SetTables(plan, on_host);
    if (command.kind() == Command::KIND_NAME) {
      reply_.set_kernel(
          vendor_.name_kernel(plan, range, command.source().size()));
      return absl::OkStatus();
    }

    DeviceOutput output{.host = OnHost(command.to_host()).bytes(),
                        .offset = command.to_device().offset()};
    if (command.has_index_limit()) output.index_limit = command.index_limit();
    if (command.buffer() != 0) {
      GATHERD_RETURN_IF_ERROR(Allocate(fd, command.size(), made));
      output.memory = made.memory.get();
    } else if (command.has_to_device()) {
      output.memory = context_.At(command.to_device().buffer()).memory.get();
    }
    return stream_->Run({plan, OperandIn(command.source()), tables}, range,
                        output);
  }

  Buffer OnHost(const Region& region) {
    const DeviceBuffer& whole =
        region.buffer() == 0 ? area_ : context_.At(region.buffer());
    return whole.host.Part(region.offset(), region.size());
  }

  Operand OperandIn(const Region& region) {
    if (region.buffer() == 0) return {.in_area = OnHost(region).bytes()};
    return {.memory = context_.At(region.buffer()).memory.get()};
  }

  const Vendor& vendor_;
  Context& context_;
  DeviceBuffer area_;
  std::unique_ptr<DeviceStream> stream_;
  Reply reply_;
};

}  // namespace

void ServeLanes(const Vendor& vendor, int ordinal, int64_t memory_limit) {
  Context context(vendor.open(ordinal, memory_limit));
  std::array<std::jthread, kLanes> lanes;
  for (int socket = kFirstLaneFd; std::jthread& lane : lanes) {
    lane = std::jthread(
        [&, socket = socket++] { Lane(vendor, context).Serve(socket); });
  }
}

}  // namespace gatherd::worker
