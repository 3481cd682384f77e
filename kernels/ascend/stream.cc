// A call is a series of steps, and a small call is one. Each step uploads the
// indices that the device lacks, runs an operator, waits, and copies its output
// to the host, all through the stream's own buffers.

#include "kernels/ascend/stream.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/ascend/launch.h"
#include "kernels/ascend/lower.h"
#include "kernels/plan/sectors.h"

namespace gatherd::ascend {
namespace {

// Holds kZeroElement at any width, and keeps the data aligned.
constexpr int64_t kZeroPrefixBytes = acl::kAlignment;

constexpr int64_t kOutputPieceBytes = 8 << 20;

// The room that a buffer takes inside a larger allocation.
constexpr int64_t Slot(int64_t size) {
  return (size + acl::kPaddingBytes + acl::kAlignment - 1) / acl::kAlignment *
         acl::kAlignment;
}

// Where a stream's own buffers start. They share one block of whole pages.
constexpr int64_t kSourceAt = kZeroPrefixBytes;
constexpr int64_t kIndicesAt = kSourceAt + Slot(kMaxAreaOperandBytes);
constexpr int64_t kOutputAt = kIndicesAt + kMaxStepIndices * sizeof(int64_t) +
                              acl::kMaxRank * Slot(acl::kAlignment);
constexpr int64_t kWorkspaceAt = kOutputAt + Slot(kOutputPieceBytes);
constexpr int64_t kOwnBytes = (16 << 20) - acl::kPaddingBytes;
static_assert(kWorkspaceAt < kOwnBytes);

class NpuMemory final : public DeviceMemory {
 public:
  NpuMemory(Allocation allocation, size_t size)
      : allocation_(std::move(allocation)), size_(size) {}

  static std::span<std::byte> BytesOf(const DeviceMemory& memory) {
    const auto& self = static_cast<const NpuMemory&>(memory);
    return {self.allocation_.get() + kZeroPrefixBytes, self.size_};
  }

 private:
  Allocation allocation_;
  size_t size_;
};

class Stream final : public DeviceStream {
 public:
  Stream(Context& context, Pool& pool, acl::Stream stream)
      : context_(context), pool_(pool), stream_(stream) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override { context_.DestroyStream(stream_); }

  absl::Status Open() {
    GATHERD_ASSIGN_OR_RETURN(own_, context_.Allocate(kOwnBytes));
    return context_.Clear(own_.get(), kZeroPrefixBytes);
  }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) override {
    size = std::min(size, INT64_MAX / 2);  // Refused, but without an overflow.
    GATHERD_ASSIGN_OR_RETURN(Allocation allocation,
                             pool_.Allocate(kZeroPrefixBytes + size));
    GATHERD_RETURN_IF_ERROR(context_.Clear(allocation.get(), kZeroPrefixBytes));
    return std::make_unique<NpuMemory>(std::move(allocation), size);
  }

  absl::Status Upload(std::span<const std::byte> bytes,
                      DeviceMemory& memory) override {
    return context_.CopyToDevice(bytes, NpuMemory::BytesOf(memory).data());
  }

  // One copy for each stretch of neighbouring sectors.
  absl::Status Patch(const DevicePatch& patch, DeviceMemory& memory) override {
    const std::span<std::byte> tensor = NpuMemory::BytesOf(memory);
    const std::byte* from = patch.bytes.data();
    const auto neighbours = [](int64_t a, int64_t b) { return a + 1 == b; };
    for (const auto stretch : std::views::chunk_by(patch.sectors, neighbours)) {
      const std::span<std::byte> rest =
          tensor.subspan(stretch.front() * kSectorBytes);
      const size_t size = std::min(stretch.size() * kSectorBytes, rest.size());
      GATHERD_RETURN_IF_ERROR(context_.CopyToDevice({from, size}, rest.data()));
      from += size;
    }
    return absl::OkStatus();
  }

  absl::Status Run(const DevicePlan& plan, Range range,
                   const DeviceOutput& output) override {
    GATHERD_RETURN_IF_ERROR(context_.CheckNotPoisoned());
    GATHERD_ASSIGN_OR_RETURN(const std::span<std::byte> source,
                             BringSource(plan.source));
    const int64_t width = WidthOf(plan.plan.type.dtype);
    const bool in_place = output.memory != nullptr;
    const int64_t piece = in_place ? range.size() : kOutputPieceBytes / width;
    for (int64_t at = 0; range.size() > 0;) {
      const Step step =
          LowerFront(plan.plan, std::ssize(source) / width,
                     {range.begin, std::min(range.end, range.begin + piece)});
      Operands operands{
          .width = width,
          .input = source.data() + step.input_first * width,
          .output = in_place ? NpuMemory::BytesOf(*output.memory).data() +
                                   output.offset + at
                             : own_.get() + kOutputAt,
          .workspace = {own_.get() + kWorkspaceAt, own_.get() + kOwnBytes}};
      GATHERD_ASSIGN_OR_RETURN(operands.indices,
                               BringIndices(step, plan.tables));
      GATHERD_RETURN_IF_ERROR(
          RunStep(context_, pool_, stream_, step, operands));
      const int64_t count = ElementCount(step.output_shape);
      if (!output.host.empty()) {
        GATHERD_RETURN_IF_ERROR(context_.CopyToHost(
            operands.output, output.host.subspan(at, count * width)));
      }
      range.begin += count;
      at += count * width;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::span<std::byte>> BringSource(const Operand& source) {
    if (source.memory != nullptr) return NpuMemory::BytesOf(*source.memory);
    const std::span copy(own_.get() + kSourceAt, source.in_area.size());
    GATHERD_RETURN_IF_ERROR(context_.CopyToDevice(source.in_area, copy.data()));
    return copy;
  }

  // Returns the device address of each of the step's indices.
  absl::StatusOr<std::vector<std::byte*>> BringIndices(
      const Step& step, std::span<const Operand> tables) {
    std::vector<std::byte*> indices;
    const int64_t size = step.output_shape[0] * step.index_width;
    const auto upload = [&](std::span<const std::byte> bytes) {
      indices.push_back(own_.get() + kIndicesAt + indices.size() * Slot(size));
      return context_.CopyToDevice(bytes, indices.back());
    };
    if (!step.positions.empty())
      GATHERD_RETURN_IF_ERROR(upload(std::as_bytes(std::span(step.positions))));
    for (const auto [number, first] : step.tables) {
      const Operand& table = tables[number];
      const int64_t at = first * step.index_width;
      if (table.memory != nullptr) {
        indices.push_back(NpuMemory::BytesOf(*table.memory).data() + at);
      } else {
        GATHERD_RETURN_IF_ERROR(upload(table.in_area.subspan(at, size)));
      }
    }
    return indices;
  }

  Context& context_;
  Pool& pool_;
  acl::Stream stream_;
  Block own_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStreamOn(Context& context,
                                                           Pool& pool) {
  GATHERD_ASSIGN_OR_RETURN(acl::Stream handle, context.CreateStream());
  auto stream = std::make_unique<Stream>(context, pool, handle);
  GATHERD_RETURN_IF_ERROR(stream->Open());
  return stream;
}

}  // namespace gatherd::ascend
