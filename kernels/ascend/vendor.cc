#include "kernels/ascend/vendor.h"

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "base/status.h"
#include "kernels/ascend/acl.h"
#include "kernels/ascend/context.h"
#include "kernels/ascend/lower.h"
#include "kernels/ascend/pool.h"
#include "kernels/ascend/stream.h"

namespace gatherd::ascend {
namespace {

class NpuBackend final : public Backend {
 public:
  NpuBackend(std::unique_ptr<Context> context, int64_t memory_limit)
      : context_(std::move(context)), pool_(*context_, memory_limit) {}

  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> /*area*/) override {
    return OpenStreamOn(*context_, pool_);
  }

  int64_t memory_used() const override { return pool_.used(); }
  int64_t memory_limit() const override { return pool_.limit(); }

 private:
  std::unique_ptr<Context> context_;
  Pool pool_;
};

absl::StatusOr<int> LoadAndCountDevices() {
  GATHERD_ASSIGN_OR_RETURN(const acl::Api api, acl::Load());
  return CountDevices(api);
}

std::string UuidOf(int ordinal) {
  const absl::StatusOr<acl::Api> api = acl::Load();
  return api.ok() && CountDevices(*api).ok() ? DeviceUuid(*api, ordinal) : "";
}

absl::StatusOr<std::unique_ptr<Backend>> Open(int ordinal,
                                              int64_t memory_limit) {
  absl::StatusOr<std::unique_ptr<Context>> context = Context::Open(ordinal);
  if (!context.ok()) return absl::UnavailableError(context.status().message());
  if (memory_limit == 0) memory_limit = (*context)->free_at_start() / 10 * 9;
  return std::make_unique<NpuBackend>(*std::move(context), memory_limit);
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

void Finalize() {
  if (const absl::StatusOr<acl::Api> api = acl::Load(); api.ok())
    api->aclFinalize();
}

}  // namespace gatherd::ascend
