// A call cuts its bytes into pieces, and deals them to two CUDA streams in
// turn. While one piece crosses the bus, the next is being staged or computed.

#include "kernels/cuda/stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/enqueue.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/handles.h"
#include "kernels/cuda/launch.h"

namespace gatherd::cuda {
namespace {

// Takes several times longer to cross the bus than to enqueue.
constexpr int64_t kPieceBytes = 1 << 20;

struct Lane {
  OwnedStream stream;
  PinnedMemory staging;
  // Held during a Run only.
  std::unique_ptr<Allocation> out;
  std::unique_ptr<Allocation> scratch;
};

class Stream final : public DeviceStream {
 public:
  Stream(Pool& pool, std::span<std::byte> result_area)
      : pool_(pool), result_area_(result_area) {}

  absl::Status Open() {
    for (Lane& lane : lanes_) {
      GATHERD_ASSIGN_OR_RETURN(lane.stream, CreateStream());
      void* staging = nullptr;
      GATHERD_RETURN_IF_ERROR(
          Check("allocating pinned memory",
                cudaHostAlloc(&staging, kPieceBytes, cudaHostAllocDefault)));
      lane.staging.reset(staging);
    }
    const absl::Status pinned =
        Check("pinning the result area",
              cudaHostRegister(result_area_.data(), result_area_.size(),
                               cudaHostRegisterDefault));
    if (pinned.ok()) registration_.reset(result_area_.data());
    // Copies to memory that is not pinned are slower, but work.
    return IsPoisoned(pinned) ? pinned : absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) override {
    cudaStream_t stream = lanes_[0].stream.get();
    GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<DeviceMemory> memory,
                             pool_.Allocate(size, stream));
    GATHERD_RETURN_IF_ERROR(Synchronize(stream));
    return memory;
  }

  absl::Status Upload(std::span<const std::byte> bytes,
                      DeviceMemory& memory) override {
    return Finish(EnqueueUpload(bytes, Allocation::Of(memory).data()));
  }

  absl::Status Run(const DevicePlan& plan, Range range,
                   DeviceMemory* keep) override {
    return Finish(EnqueueRun(plan, range, keep));
  }

 private:
  Lane& LaneAt(int64_t byte) {
    return lanes_[byte / kPieceBytes % lanes_.size()];
  }

  absl::Status EnqueueUpload(std::span<const std::byte> bytes,
                             std::byte* destination) {
    for (int64_t at = 0; at < std::ssize(bytes); at += kPieceBytes) {
      const Lane& lane = LaneAt(at);
      const int64_t size = std::min(std::ssize(bytes) - at, kPieceBytes);
      if (at >= std::ssize(lanes_) * kPieceBytes)
        GATHERD_RETURN_IF_ERROR(Synchronize(lane.stream.get()));
      std::memcpy(lane.staging.get(), &bytes[at], size);
      GATHERD_RETURN_IF_ERROR(
          Check("copying to the device",
                cudaMemcpyAsync(destination + at, lane.staging.get(), size,
                                cudaMemcpyHostToDevice, lane.stream.get())));
    }
    return absl::OkStatus();
  }

  absl::Status EnqueueRun(const DevicePlan& plan, Range range,
                          const DeviceMemory* keep) {
    const Allocation& source = Allocation::Of(plan.source);
    std::vector<const std::byte*> tables;
    tables.reserve(plan.tables.size());
    for (const DeviceMemory* table : plan.tables)
      tables.push_back(Allocation::Of(*table).data());

    const int64_t width = WidthOf(plan.plan.type.dtype);
    for (int64_t at = 0; at < range.size() * width; at += kPieceBytes) {
      Lane& lane = LaneAt(at);
      const int64_t size = std::min(range.size() * width - at, kPieceBytes);
      const int64_t first = range.begin + at / width;
      const Launch launch =
          ChooseLaunch(plan.plan, {first, first + size / width}, source.size());
      Operands operands{source.data(), tables, nullptr, nullptr};
      GATHERD_ASSIGN_OR_RETURN(
          operands.scratch,
          Reserve(ScratchBytes(launch), lane.stream.get(), lane.scratch));
      if (keep != nullptr) {
        operands.out = Allocation::Of(*keep).data() + first * width;
      } else {
        GATHERD_ASSIGN_OR_RETURN(operands.out,
                                 Reserve(size, lane.stream.get(), lane.out));
      }
      GATHERD_RETURN_IF_ERROR(
          EnqueueGather(launch, operands, lane.stream.get()));
      GATHERD_RETURN_IF_ERROR(
          Check("copying from the device",
                cudaMemcpyAsync(&result_area_[at], operands.out, size,
                                cudaMemcpyDeviceToHost, lane.stream.get())));
    }
    return absl::OkStatus();
  }

  // Grows `memory`, which only `stream` uses, to at least `size` bytes.
  absl::StatusOr<std::byte*> Reserve(int64_t size, cudaStream_t stream,
                                     std::unique_ptr<Allocation>& memory) {
    if (size == 0) return nullptr;
    if (memory != nullptr && memory->size() < size) {
      GATHERD_RETURN_IF_ERROR(Synchronize(stream));
      memory.reset();
    }
    if (memory == nullptr) {
      GATHERD_ASSIGN_OR_RETURN(memory, pool_.Allocate(size, stream));
    }
    return memory->data();
  }

  // Waits for what was enqueued, even if the rest could not be, and then frees
  // what it used. A fault outranks whatever else went wrong.
  absl::Status Finish(absl::Status status) {
    for (Lane& lane : lanes_) {
      const absl::Status finished = Synchronize(lane.stream.get());
      if (!finished.ok() && !IsPoisoned(status)) status = finished;
      lane.out.reset();
      lane.scratch.reset();
    }
    return status;
  }

  Pool& pool_;
  std::span<std::byte> result_area_;
  Registration registration_;
  std::array<Lane, 2> lanes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStreamOn(
    Pool& pool, std::span<std::byte> result_area) {
  auto stream = std::make_unique<Stream>(pool, result_area);
  GATHERD_RETURN_IF_ERROR(stream->Open());
  return stream;
}

}  // namespace gatherd::cuda
