#include "kernels/ascend/vendor.h"

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/status.h"
#include "kernels/ascend/acl.h"
#include "kernels/ascend/bags.h"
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

std::string NameOperator(const Step& step) {
  if (step.op == Operator::kTril) return "aclnnTril";
  if (step.op == Operator::kTriu) return "aclnnTriu";
  if (step.op == Operator::kIndex) return "aclnnIndex";
  return step.tables.empty() ? "aclnnIndexSelect, with offsets from the host"
                             : "aclnnIndexSelect";
}

std::string NameKernel(const Plan& plan, Range range, int64_t source_bytes) {
  const int64_t source_size = source_bytes / WidthOf(plan.type.dtype);
  if (!plan.pooling) return NameOperator(LowerFront(plan, source_size, range));
  if (LowerSums(plan, source_size, range)) return "aclnnEmbeddingBag";
  const Plan rows = RowsOf(plan, {0, plan.shape()[1]});
  return NameOperator(LowerFront(rows, source_size, {0, rows.size()})) +
         ", then reduced on the host";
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
