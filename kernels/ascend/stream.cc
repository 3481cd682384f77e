// A call is a series of steps, and a small call is one. Each step uploads the
// indices that the device lacks, runs an operator, waits, and copies its output
// to the host, all through the stream's own buffers.

#include "kernels/ascend/stream.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/ascend/bags.h"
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

// What a call reads.
struct Inputs {
  std::span<std::byte> source;  // On the device.
  std::span<const Operand> tables;
  int64_t width = 0;  // Of an element.
};

// Where the rest of a call's output goes: to the host, the device or both.
struct Target {
  void Skip(int64_t bytes) {
    if (!host.empty()) host = host.subspan(bytes);
    if (device != nullptr) device += bytes;
  }

  std::span<std::byte> host;
  std::byte* device = nullptr;
};

// Deals a stream's buffer for indices out to one step. Returns device
// addresses.
class Stage {
 public:
  Stage(Context& context, std::byte* buffer)
      : context_(context), next_(buffer) {}

  std::byte* Reserve(int64_t size) {
    return std::exchange(next_, next_ + Slot(size));
  }

  template <typename T>
  absl::StatusOr<std::byte*> Upload(std::span<const T> values) {
    std::byte* const copy = Reserve(values.size_bytes());
    GATHERD_RETURN_IF_ERROR(context_.CopyToDevice(std::as_bytes(values), copy));
    return copy;
  }

  // Some entries of a table, which are uploaded unless the device has them.
  absl::StatusOr<std::byte*> Bring(const Operand& table, int64_t first,
                                   int64_t count, int64_t width) {
    if (table.memory != nullptr)
      return NpuMemory::BytesOf(*table.memory).data() + first * width;
    return Upload(table.in_area.subspan(first * width, count * width));
  }

 private:
  Context& context_;
  std::byte* next_;
};

absl::Status BringIndices(const Step& step, const Inputs& inputs, Stage& stage,
                          Operands& operands) {
  if (!step.positions.empty()) {
    GATHERD_ASSIGN_OR_RETURN(operands.indices.emplace_back(),
                             stage.Upload(std::span(step.positions)));
  }
  for (const auto [table, first] : step.tables) {
    GATHERD_ASSIGN_OR_RETURN(operands.indices.emplace_back(),
                             stage.Bring(inputs.tables[table], first,
                                         step.index_count(), step.index_width));
  }
  return absl::OkStatus();
}

absl::Status BringBags(const Step& step, const Inputs& inputs, Stage& stage,
                       BagOperands& bags) {
  // Each row and each bag takes room in three buffers.
  static_assert(3 * kMaxSumEntries < kMaxStepIndices);
  bags.bag_of_index = stage.Reserve(step.index_count() * sizeof(int64_t));
  bags.bag_sizes = stage.Reserve(step.output_shape[0] * sizeof(int64_t));
  bags.max_indices = stage.Reserve(step.output_shape[0] * sizeof(int64_t));
  GATHERD_ASSIGN_OR_RETURN(bags.starts, stage.Upload(std::span(step.starts)));
  if (!step.first_weight) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(bags.weights,
                           stage.Bring(inputs.tables.back(), *step.first_weight,
                                       step.index_count(), inputs.width));
  return absl::OkStatus();
}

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
    Target target{output.host};
    if (output.memory != nullptr)
      target.device = NpuMemory::BytesOf(*output.memory).data() + output.offset;
    return RunRange(plan.plan,
                    {source, plan.tables, WidthOf(plan.plan.type.dtype)}, range,
                    target);
  }

 private:
  absl::StatusOr<std::span<std::byte>> BringSource(const Operand& source) {
    if (source.memory != nullptr) return NpuMemory::BytesOf(*source.memory);
    const std::span copy(own_.get() + kSourceAt, source.in_area.size());
    GATHERD_RETURN_IF_ERROR(context_.CopyToDevice(source.in_area, copy.data()));
    return copy;
  }

  absl::Status RunRange(const Plan& plan, const Inputs& inputs, Range range,
                        Target target) {
    const int64_t piece = target.device != nullptr && !plan.pooling
                              ? range.size()
                              : kOutputPieceBytes / inputs.width;
    while (range.size() > 0) {
      const Range front{range.begin, std::min(range.end, range.begin + piece)};
      GATHERD_ASSIGN_OR_RETURN(const int64_t bytes,
                               RunFront(plan, inputs, front, target));
      range.begin += bytes / inputs.width;
      target.Skip(bytes);
    }
    return absl::OkStatus();
  }

  // This and the next three return how many bytes of the output they wrote.
  absl::StatusOr<int64_t> RunFront(const Plan& plan, const Inputs& inputs,
                                   Range range, Target target) {
    const int64_t source_size = std::ssize(inputs.source) / inputs.width;
    if (!plan.pooling)
      return RunOperator(LowerFront(plan, source_size, range), inputs, target);
    const std::optional<Step> sums = LowerSums(plan, source_size, range);
    if (!sums) return ReduceOnHost(plan, inputs, range, target);
    if (plan.pooling->mode == BagMode::kSum)
      return RunOperator(*sums, inputs, target);
    std::vector<float> means(ElementCount(sums->output_shape));
    const std::span bytes = std::as_writable_bytes(std::span(means));
    GATHERD_RETURN_IF_ERROR(RunOperator(*sums, inputs, {bytes}).status());
    DivideSums(*sums, means);
    return Deliver(bytes, target);
  }

  absl::StatusOr<int64_t> RunOperator(const Step& step, const Inputs& inputs,
                                      Target target) {
    Operands operands{
        .width = inputs.width,
        .input = inputs.source.data() + step.input_first * inputs.width,
        .output =
            target.device != nullptr ? target.device : own_.get() + kOutputAt,
        .workspace = {own_.get() + kWorkspaceAt, own_.get() + kOwnBytes}};
    Stage stage(context_, own_.get() + kIndicesAt);
    GATHERD_RETURN_IF_ERROR(BringIndices(step, inputs, stage, operands));
    if (step.op == Operator::kEmbeddingBag)
      GATHERD_RETURN_IF_ERROR(BringBags(step, inputs, stage, operands.bags));
    GATHERD_RETURN_IF_ERROR(RunStep(context_, pool_, stream_, step, operands));
    const int64_t bytes = ElementCount(step.output_shape) * inputs.width;
    if (!target.host.empty()) {
      GATHERD_RETURN_IF_ERROR(
          context_.CopyToHost(operands.output, target.host.first(bytes)));
    }
    return bytes;
  }

  absl::StatusOr<int64_t> ReduceOnHost(const Plan& plan, const Inputs& inputs,
                                       Range range, Target target) {
    const Box box = FrontBox(plan, range, kOutputPieceBytes);
    std::vector<std::byte> rows(box.elements().size() * inputs.width);
    GATHERD_RETURN_IF_ERROR(
        RunRange(RowsOf(plan, box.columns), inputs, box.elements(), {rows}));
    std::vector<std::byte> weights;
    if (plan.pooling && plan.pooling->weights && !rows.empty()) {
      weights.resize(box.rows.size() * inputs.width);
      GATHERD_RETURN_IF_ERROR(
          Fetch(inputs.tables.back(), box.rows.begin * inputs.width, weights));
    }
    return Deliver(ReduceBox(plan, box, rows, weights), target);
  }

  absl::StatusOr<int64_t> Deliver(std::span<const std::byte> bytes,
                                  Target target) {
    if (target.device != nullptr)
      GATHERD_RETURN_IF_ERROR(context_.CopyToDevice(bytes, target.device));
    if (!target.host.empty()) std::ranges::copy(bytes, target.host.begin());
    return std::ssize(bytes);
  }

  // Fills `to` from byte `at` of an operand, which may be on the device alone.
  absl::Status Fetch(const Operand& operand, int64_t at,
                     std::span<std::byte> to) {
    if (operand.memory != nullptr)
      return context_.CopyToHost(&NpuMemory::BytesOf(*operand.memory)[at], to);
    std::ranges::copy(operand.in_area.subspan(at, to.size()), to.begin());
    return absl::OkStatus();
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
