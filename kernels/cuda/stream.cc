// A large call cuts its bytes into pieces, and deals them to two CUDA streams
// in turn: while one piece crosses the bus, the next is staged or computed. A
// small call is one launch that reads and writes the host's memory itself.

#include "kernels/cuda/stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "kernels/cuda/enqueue.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/handles.h"
#include "kernels/cuda/index_check.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/patch.h"
#include "kernels/plan/sectors.h"

namespace gatherd::cuda {
namespace {

// Stays in the CPU's cache between being staged and crossing the bus.
constexpr int64_t kUploadPieceBytes = 1 << 20;

// Gives each multiprocessor of a large GPU several blocks.
constexpr int64_t kOutputPieceBytes = 8 << 20;

// Up to here, a kernel crosses the bus sooner than a copy can be started.
constexpr int64_t kSmallCallBytes = 32 << 10;

// Serves any small call's mask or spilled program.
constexpr int64_t kOwnScratchBytes = 512 << 10;

absl::StatusOr<OwnedMemory> AllocateForGood(int64_t size) {
  void* data = nullptr;
  GATHERD_RETURN_IF_ERROR(
      Check("allocating a stream's buffers", cudaMalloc(&data, size)));
  return OwnedMemory(data);
}

std::byte* BytesOf(const auto& memory) {
  return static_cast<std::byte*>(memory.get());
}

// The part of the area that holds all of a plan's operands that lie there.
std::span<const std::byte> SpanInArea(const DevicePlan& plan) {
  std::span<const std::byte> all = plan.source.in_area;
  for (const Operand& table : plan.tables) {
    const std::span<const std::byte> one = table.in_area;
    if (all.empty()) all = one;
    if (one.empty()) continue;
    all = {std::min(all.data(), one.data()),
           std::max(all.data() + all.size(), one.data() + one.size())};
  }
  return all;
}

// About how many bytes a kernel moves for `range`. Bags read far more than they
// write.
int64_t BytesMoved(const Plan& plan, Range range) {
  const int64_t rows = plan.pooling ? plan.pooling->rows / plan.shape()[0] : 0;
  return range.size() * WidthOf(plan.type.dtype) * std::max<int64_t>(rows, 1);
}

// One CUDA stream, with its buffers.
struct Track {
  OwnedStream stream;
  PinnedMemory staging;
  OwnedMemory out;
  OwnedMemory own_scratch;
  std::unique_ptr<Allocation> scratch;  // If that is too small; for one call.
  bool busy = false;                    // Since it was last synchronised.
};

class Stream final : public DeviceStream {
 public:
  Stream(Pool& pool, std::span<std::byte> area) : pool_(pool), area_(area) {}

  absl::Status Open() {
    for (Track& track : tracks_) {
      GATHERD_ASSIGN_OR_RETURN(track.stream, CreateStream());
      void* staging = nullptr;
      GATHERD_RETURN_IF_ERROR(Check(
          "allocating pinned memory",
          cudaHostAlloc(&staging, kUploadPieceBytes, cudaHostAllocDefault)));
      track.staging.reset(staging);
      GATHERD_ASSIGN_OR_RETURN(track.out, AllocateForGood(kOutputPieceBytes));
      GATHERD_ASSIGN_OR_RETURN(track.own_scratch,
                               AllocateForGood(kOwnScratchBytes));
    }
    GATHERD_ASSIGN_OR_RETURN(operands_, AllocateForGood(kMaxAreaOperandBytes));
    void* mapped = nullptr;
    const absl::Status pinned = Check(
        "mapping the area", cudaHostGetDevicePointer(&mapped, area_.data(), 0));
    if (pinned.ok()) area_on_device_ = static_cast<std::byte*>(mapped);
    return IsPoisoned(pinned) ? pinned : absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) override {
    tracks_[0].busy = true;
    return pool_.Allocate(size, tracks_[0].stream.get());
  }

  absl::Status Upload(std::span<const std::byte> bytes,
                      DeviceMemory& memory) override {
    return Finish(EnqueueUpload(bytes, GpuMemory::Of(memory).data()));
  }

  absl::Status Patch(const DevicePatch& patch, DeviceMemory& memory) override {
    return Finish(EnqueuePatch(patch, GpuMemory::Of(memory)));
  }

  absl::Status Run(const DevicePlan& plan, Range range,
                   const DeviceOutput& output) override {
    *outside() = 0;
    GATHERD_RETURN_IF_ERROR(Finish(EnqueueRun(plan, range, output)));
    if (*outside() == 0) return absl::OkStatus();
    return absl::OutOfRangeError("an index on the GPU is out of range");
  }

 private:
  // Where kernels say that an index is out of range.
  int* outside() const { return static_cast<int*>(tracks_[0].staging.get()); }

  static absl::Status Drain(Track& track) {
    if (!std::exchange(track.busy, false)) return absl::OkStatus();
    return Synchronize(track.stream.get());
  }

  // What all pieces share is allocated and uploaded on the first track, so a
  // call of several waits for that.
  absl::Status StartPieces(int64_t size, int64_t piece) {
    return size > piece ? Drain(tracks_[0]) : absl::OkStatus();
  }

  absl::Status EnqueueUpload(std::span<const std::byte> bytes,
                             std::byte* destination) {
    const int64_t total = std::ssize(bytes);
    GATHERD_RETURN_IF_ERROR(StartPieces(total, kUploadPieceBytes));
    for (int64_t n = 0, at = 0; at < total; ++n, at += kUploadPieceBytes) {
      Track& track = tracks_[n % tracks_.size()];
      const int64_t size = std::min(total - at, kUploadPieceBytes);
      if (n >= std::ssize(tracks_)) GATHERD_RETURN_IF_ERROR(Drain(track));
      std::memcpy(track.staging.get(), &bytes[at], size);
      GATHERD_RETURN_IF_ERROR(EnqueueCopy(destination + at, track.staging.get(),
                                          size, cudaMemcpyHostToDevice, track));
    }
    return absl::OkStatus();
  }

  absl::Status EnqueuePatch(const DevicePatch& patch, const GpuMemory& memory) {
    const std::byte* const start = std::as_bytes(patch.sectors).data();
    GATHERD_ASSIGN_OR_RETURN(
        const std::byte* const there,
        BringOperands({start, std::to_address(patch.bytes.end())},
                      std::ssize(patch.bytes)));
    tracks_[0].busy = true;
    const PatchOperands operands{
        reinterpret_cast<const int64_t*>(there), std::ssize(patch.sectors),
        there + (patch.bytes.data() - start), memory.data(), memory.size()};
    return Check("launching a patch",
                 LaunchPatch(operands, kSectorBytes, tracks_[0].stream.get()));
  }

  absl::Status EnqueueRun(const DevicePlan& plan, Range range,
                          const DeviceOutput& output) {
    const int64_t width = WidthOf(plan.plan.type.dtype);
    const int64_t total = range.size() * width;
    const std::span<const std::byte> in_area = SpanInArea(plan);
    GATHERD_ASSIGN_OR_RETURN(
        const std::byte* const area_operands,
        BringOperands(in_area, BytesMoved(plan.plan, range)));
    const auto address = [&](const Operand& operand) -> const std::byte* {
      if (operand.memory != nullptr)
        return GpuMemory::Of(*operand.memory).data();
      return area_operands + (operand.in_area.data() - in_area.data());
    };
    absl::InlinedVector<const std::byte*, 4> tables;
    for (const Operand& table : plan.tables) tables.push_back(address(table));
    const int64_t source_bytes =
        plan.source.memory == nullptr
            ? std::ssize(plan.source.in_area)
            : GpuMemory::Of(*plan.source.memory).size();

    // Where kernels write, unless they need a track's buffer.
    std::byte* in_place = nullptr;
    bool copies = !output.host.empty();
    if (output.memory != nullptr) {
      in_place = GpuMemory::Of(*output.memory).data() + output.offset;
    } else if (output.host.data() == area_.data() && total <= kSmallCallBytes) {
      in_place = area_on_device_;
      copies = in_place == nullptr;
    }
    // A mask's scratch grows with the launch.
    const int64_t piece = copies || plan.plan.mask ? kOutputPieceBytes : total;
    GATHERD_RETURN_IF_ERROR(StartPieces(total, piece));
    for (int64_t n = 0, at = 0; at < total; ++n, at += piece) {
      Track& track = tracks_[n % tracks_.size()];
      const int64_t size = std::min(total - at, piece);
      const int64_t first = range.begin + at / width;
      std::byte* const out =
          in_place == nullptr ? BytesOf(track.out) : in_place + at;
      GATHERD_RETURN_IF_ERROR(EnqueueLaunch(
          ChooseLaunch(plan.plan, {first, first + size / width}, source_bytes),
          {address(plan.source), tables, nullptr, out}, output, track));
      if (!copies) continue;
      GATHERD_RETURN_IF_ERROR(EnqueueCopy(&output.host[at], out, size,
                                          cudaMemcpyDeviceToHost, track));
    }
    return absl::OkStatus();
  }

  // Returns the address at which kernels can read `bytes` of the area.
  absl::StatusOr<const std::byte*> BringOperands(
      std::span<const std::byte> bytes, int64_t bytes_moved) {
    if (bytes.empty()) return nullptr;
    if (area_on_device_ != nullptr && bytes_moved <= kSmallCallBytes)
      return area_on_device_ + (bytes.data() - area_.data());
    GATHERD_RETURN_IF_ERROR(EnqueueCopy(operands_.get(), bytes.data(),
                                        std::ssize(bytes),
                                        cudaMemcpyHostToDevice, tracks_[0]));
    return BytesOf(operands_);
  }

  absl::Status EnqueueLaunch(const Launch& launch, Operands operands,
                             const DeviceOutput& output, Track& track) {
    GATHERD_ASSIGN_OR_RETURN(operands.scratch,
                             ReserveScratch(ScratchBytes(launch), track));
    track.busy = true;
    GATHERD_RETURN_IF_ERROR(
        EnqueueGather(launch, operands, track.stream.get()));
    if (!output.index_limit) return absl::OkStatus();
    return Check(
        "launching an index check",
        LaunchIndexCheck(operands.out, launch.range.size(),
                         WidthOf(launch.plan.type.dtype), *output.index_limit,
                         outside(), track.stream.get()));
  }

  static absl::Status EnqueueCopy(void* to, const void* from, int64_t size,
                                  cudaMemcpyKind kind, Track& track) {
    track.busy = true;
    return Check(kind == cudaMemcpyHostToDevice ? "copying to the device"
                                                : "copying from the device",
                 cudaMemcpyAsync(to, from, size, kind, track.stream.get()));
  }

  absl::StatusOr<std::byte*> ReserveScratch(int64_t size, Track& track) {
    if (size <= kOwnScratchBytes) return BytesOf(track.own_scratch);
    if (track.scratch != nullptr && track.scratch->size() < size) {
      GATHERD_RETURN_IF_ERROR(Drain(track));
      track.scratch.reset();
    }
    if (track.scratch == nullptr) {
      GATHERD_ASSIGN_OR_RETURN(track.scratch,
                               pool_.Allocate(size, track.stream.get()));
    }
    return track.scratch->data();
  }

  // Waits for what was enqueued, even if the rest could not be, and then frees
  // what it used. A fault outranks whatever else went wrong.
  absl::Status Finish(absl::Status status) {
    for (Track& track : tracks_) {
      const absl::Status finished = Drain(track);
      if (!finished.ok() && !IsPoisoned(status)) status = finished;
      track.scratch.reset();
    }
    return status;
  }

  Pool& pool_;
  const std::span<std::byte> area_;
  std::byte* area_on_device_ = nullptr;  // Null unless the area is pinned.
  OwnedMemory operands_;                 // For a copy of those in the area.
  std::array<Track, 2> tracks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStreamOn(
    Pool& pool, std::span<std::byte> area) {
  auto stream = std::make_unique<Stream>(pool, area);
  GATHERD_RETURN_IF_ERROR(stream->Open());
  return stream;
}

}  // namespace gatherd::cuda
