#include "kernels/ascend/vendor.h"

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "base/status.h"
#include "kernels/ascend/acl.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/launch.h"
#include "kernels/ascend/lower.h"

namespace gatherd::ascend {
namespace {

// Holds kZeroElement at any width, and keeps the data aligned.
constexpr int64_t kZeroPrefixBytes = 64;

struct NpuMemory final : DeviceMemory {
  explicit NpuMemory(Allocation bytes) : allocation(std::move(bytes)) {}

  static const NpuMemory& Of(const DeviceMemory& memory) {
    return static_cast<const NpuMemory&>(memory);
  }

  Place data() const { return {&allocation, kZeroPrefixBytes}; }
  int64_t size() const {
    return allocation.get_deleter().size - kZeroPrefixBytes;
  }

  Allocation allocation;
};

class NpuStream final : public DeviceStream {
 public:
  NpuStream(Context& context, acl::Stream stream)
      : context_(context), stream_(stream) {}
  NpuStream(const NpuStream&) = delete;
  NpuStream& operator=(const NpuStream&) = delete;
  ~NpuStream() override { context_.DestroyStream(stream_); }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Allocate(
      int64_t size) override {
    GATHERD_ASSIGN_OR_RETURN(Allocation allocation,
                             context_.Allocate(kZeroPrefixBytes + size));
    GATHERD_RETURN_IF_ERROR(context_.Clear(allocation.get(), kZeroPrefixBytes));
    return std::make_unique<NpuMemory>(std::move(allocation));
  }

  absl::Status Upload(std::span<const std::byte> bytes,
                      DeviceMemory& memory) override {
    return context_.CopyToDevice(bytes, NpuMemory::Of(memory).data().address());
  }

  absl::Status Run(const DevicePlan& plan, Range range,
                   const DeviceOutput& output) override {
    Owned owned;
    GATHERD_ASSIGN_OR_RETURN(const NpuMemory* const source,
                             Bring(plan.source, owned));
    const int64_t width = WidthOf(plan.plan.type.dtype);
    Operands operands{width, source->data(), {}, {}};
    for (const Operand& table : plan.tables) {
      GATHERD_ASSIGN_OR_RETURN(const NpuMemory* const memory,
                               Bring(table, owned));
      operands.tables.push_back(memory->data());
    }
    Allocation scratch;
    if (output.memory == nullptr) {
      GATHERD_ASSIGN_OR_RETURN(scratch, context_.Allocate(output.host.size()));
      operands.output = {&scratch};
    } else {
      operands.output = NpuMemory::Of(*output.memory).data() + output.offset;
    }
    GATHERD_RETURN_IF_ERROR(Gather(plan, *source, range, operands));
    if (output.host.empty()) return absl::OkStatus();
    return context_.CopyToHost(operands.output.address(), output.host);
  }

 private:
  using Owned = std::vector<std::unique_ptr<DeviceMemory>>;

  absl::StatusOr<const NpuMemory*> Bring(const Operand& operand, Owned& owned) {
    if (operand.memory != nullptr) return &NpuMemory::Of(*operand.memory);
    GATHERD_ASSIGN_OR_RETURN(owned.emplace_back(),
                             Allocate(std::ssize(operand.in_area)));
    GATHERD_RETURN_IF_ERROR(Upload(operand.in_area, *owned.back()));
    return &NpuMemory::Of(*owned.back());
  }

  absl::Status Gather(const DevicePlan& plan, const NpuMemory& source,
                      Range range, Operands operands) {
    const int64_t width = operands.width;
    while (range.size() > 0) {
      const Step step = LowerFront(plan.plan, source.size() / width, range);
      GATHERD_RETURN_IF_ERROR(RunStep(context_, stream_, step, operands));
      const int64_t done = ElementCount(step.output_shape);
      range.begin += done;
      operands.output.offset += done * width;
    }
    return absl::OkStatus();
  }

  Context& context_;
  acl::Stream stream_;
};

class NpuBackend final : public Backend {
 public:
  explicit NpuBackend(std::unique_ptr<Context> context)
      : context_(std::move(context)) {}

  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> /*area*/) override {
    GATHERD_ASSIGN_OR_RETURN(acl::Stream stream, context_->CreateStream());
    return std::make_unique<NpuStream>(*context_, stream);
  }

  int64_t memory_used() const override { return context_->memory_used(); }
  int64_t memory_limit() const override { return context_->memory_limit(); }

 private:
  std::unique_ptr<Context> context_;
};

absl::StatusOr<int> LoadAndCountDevices() {
  const absl::StatusOr<acl::Api> api = acl::Load();
  if (!api.ok()) return absl::NotFoundError(api.status().message());
  return CountDevices(*api);
}

std::string UuidOf(int /*ordinal*/) { return ""; }

absl::StatusOr<std::unique_ptr<Backend>> Open(int ordinal,
                                              int64_t memory_limit) {
  GATHERD_ASSIGN_OR_RETURN(auto context, Context::Open(ordinal, memory_limit));
  return std::make_unique<NpuBackend>(std::move(context));
}

std::string NameKernel(const Plan& plan, Range range, int64_t source_bytes) {
  const Step step =
      LowerFront(plan, source_bytes / WidthOf(plan.type.dtype), range);
  if (step.op == Operator::kTril) return "aclnnTril";
  if (step.op == Operator::kTriu) return "aclnnTriu";
  if (step.op == Operator::kIndex) return "aclnnIndex";
  return step.tables.empty() ? "aclnnIndexSelect, with offsets from the host"
                             : "aclnnIndexSelect";
}

}  // namespace

Vendor GetVendor() {
  return {"npu", &LoadAndCountDevices, &UuidOf, &Open, &NameKernel};
}

}  // namespace gatherd::ascend
