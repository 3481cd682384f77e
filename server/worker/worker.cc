#include "server/worker/worker.h"

#include <sys/resource.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <latch>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/mutex.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/status.h"
#include "server/worker/protocol.h"

namespace gatherd::worker {
namespace {

struct DeviceBuffer {
  Buffer host;
  std::unique_ptr<DeviceMemory> memory;
};

// What the lanes share. The server frees a buffer only while no command uses
// it.
class Context {
 public:
  explicit Context(absl::StatusOr<std::unique_ptr<Backend>> backend)
      : backend_(std::move(backend)) {}

  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      const Buffer& result_area) {
    GATHERD_RETURN_IF_ERROR(backend_.status());
    return (*backend_)->OpenStream(result_area.bytes());
  }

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
    while (const std::optional<SocketMessage> message =
               ReceiveMessage(socket)) {
      const absl::Status status = Execute(*message);
      Reply reply;
      reply.set_version(kVersion);
      reply.set_code(status.raw_code());
      reply.set_message(std::string(status.message()));
      context_.Report(*reply.mutable_memory());
      SendMessage(socket, reply.SerializeAsString());
    }
    context_.FreeAllTogether();
  }

 private:
  absl::Status Execute(const SocketMessage& message) {
    GATHERD_ASSIGN_OR_RETURN(const Command command,
                             ParseCommand(message.bytes));
    for (const BufferId id : command.frees()) context_.Free(id);
    switch (command.kind()) {
      case Command::KIND_OPEN:
        return Open(command, message.attached.get());
      case Command::KIND_ALLOCATE:
      case Command::KIND_UPLOAD:
        return Add(command, message.attached.get());
      case Command::KIND_RUN:
      case Command::KIND_NAME:
        return Run(command);
      default:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status Open(const Command& command, int memfd) {
    GATHERD_ASSIGN_OR_RETURN(result_area_, Buffer::Map(memfd, command.size(),
                                                       Buffer::Access::kWrite));
    GATHERD_ASSIGN_OR_RETURN(stream_, context_.OpenStream(result_area_));
    return absl::OkStatus();
  }

  absl::Status Add(const Command& command, int memfd) {
    DeviceBuffer buffer;
    // Read-only, so that a faulting worker cannot damage the host copy.
    GATHERD_ASSIGN_OR_RETURN(
        buffer.host, Buffer::Map(memfd, command.size(), Buffer::Access::kRead));
    GATHERD_ASSIGN_OR_RETURN(buffer.memory, stream_->Allocate(command.size()));
    if (command.kind() == Command::KIND_UPLOAD) {
      GATHERD_RETURN_IF_ERROR(
          stream_->Upload(buffer.host.bytes(), *buffer.memory));
    }
    context_.Add(command.buffer(), std::move(buffer));
    return absl::OkStatus();
  }

  absl::Status Run(const Command& command) {
    Plan plan = ReadPlan(command.plan());
    const Range range{command.begin(), command.end()};
    std::vector<Buffer> on_host;
    std::vector<const DeviceMemory*> on_device;
    for (const BufferId id : command.tables()) {
      const DeviceBuffer& table = context_.At(id);
      on_host.push_back(table.host);
      on_device.push_back(table.memory.get());
    }
    SetTables(plan, on_host);
    const DeviceBuffer& source = context_.At(command.buffer());
    if (command.kind() == Command::KIND_NAME) {
      const std::string name =
          vendor_.name_kernel(plan, range, source.host.size());
      std::memcpy(result_area_.data(), name.c_str(), name.size() + 1);
      return absl::OkStatus();
    }
    DeviceMemory* keep = command.keep() == 0
                             ? nullptr
                             : context_.At(command.keep()).memory.get();
    return stream_->Run({plan, *source.memory, on_device}, range, keep);
  }

  const Vendor& vendor_;
  Context& context_;
  Buffer result_area_;
  std::unique_ptr<DeviceStream> stream_;
};

void Probe(const Vendor& vendor) {
  const absl::StatusOr<int> count = vendor.count_devices();
  std::cout << vendor.kind << ' ' << count.value_or(0) << ' '
            << absl::StrReplaceAll(count.status().message(), {{"\n", " "}})
            << '\n';
}

// Closed lanes say the same, but not to a thread that hangs in the driver.
void ExitWith(pid_t server) {
  UniqueFd watch = WatchProcess(server);
  if (getppid() != server) std::_Exit(EXIT_FAILURE);
  std::thread([watch = std::move(watch)] {
    AwaitReadable(watch.get(), std::chrono::milliseconds(-1));
    std::_Exit(EXIT_FAILURE);
  }).detach();
}

void Serve(const Vendor& vendor, int ordinal, int64_t memory_limit) {
  // Nobody reads our standard output, and a vendor's logs must not block on it.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  // Dumping gigabytes of core would hold up the next worker.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);

  Context context(vendor.open(ordinal, memory_limit));
  std::array<std::jthread, kLanes> lanes;
  for (int socket = kFirstLaneFd; std::jthread & lane : lanes) {
    lane = std::jthread(
        [&, socket = socket++] { Lane(vendor, context).Serve(socket); });
  }
}

}  // namespace

int Main(int argc, char** argv, const Vendor& vendor) {
  const absl::string_view verb = argc > 1 ? argv[1] : "";
  int ordinal = 0;
  int64_t memory_limit = 0;
  pid_t server = 0;
  if (verb == "probe") {
    Probe(vendor);
  } else if (verb == "serve" && argc == 5 &&
             absl::SimpleAtoi(argv[2], &ordinal) &&
             absl::SimpleAtoi(argv[3], &memory_limit) &&
             absl::SimpleAtoi(argv[4], &server)) {
    ExitWith(server);
    Serve(vendor, ordinal, memory_limit);
  } else {
    std::cerr << "gatherd starts this program itself. `" << argv[0]
              << " probe` counts the devices.\n";
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

}  // namespace gatherd::worker
