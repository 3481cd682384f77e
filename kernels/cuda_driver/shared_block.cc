#include "kernels/cuda_driver/shared_block.h"

#include <fcntl.h>

#include "base/status.h"

namespace gatherd::cuda_driver {

absl::StatusOr<int64_t> SharedBlock::Granularity(const Api& api, int ordinal) {
  const Properties properties{.location = {.device = ordinal}};
  size_t granularity = 0;
  GATHERD_RETURN_IF_ERROR(api.Check(
      "asking for the GPU's page size",
      api.cuMemGetAllocationGranularity(&granularity, &properties, 0)));
  return static_cast<int64_t>(granularity);
}

absl::StatusOr<std::unique_ptr<SharedBlock>> SharedBlock::Create(const Api& api,
                                                                 int ordinal,
                                                                 int64_t size) {
  const Properties properties{.location = {.device = ordinal}};
  Handle handle = 0;
  GATHERD_RETURN_IF_ERROR(
      api.Check("allocating memory on this process's GPU",
                api.cuMemCreate(&handle, size, &properties, 0)));
  std::unique_ptr<SharedBlock> block(new SharedBlock(api, handle, size));
  GATHERD_RETURN_IF_ERROR(block->Map(ordinal));
  return block;
}

absl::StatusOr<std::unique_ptr<SharedBlock>> SharedBlock::Import(const Api& api,
                                                                 int ordinal,
                                                                 int fd,
                                                                 int64_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the driver takes it.
  void* const descriptor = reinterpret_cast<void*>(intptr_t{fd});
  Handle handle = 0;
  GATHERD_RETURN_IF_ERROR(api.Check(
      "importing GPU memory", api.cuMemImportFromShareableHandle(
                                  &handle, descriptor, kPosixDescriptor)));
  std::unique_ptr<SharedBlock> block(new SharedBlock(api, handle, size));
  Properties properties;
  GATHERD_RETURN_IF_ERROR(api.Check(
      "describing GPU memory",
      api.cuMemGetAllocationPropertiesFromHandle(&properties, handle)));
  if (properties.location.type != Location().type ||
      properties.location.device != ordinal)
    return absl::InternalError("the memory is not on this GPU");
  GATHERD_RETURN_IF_ERROR(block->Map(ordinal));
  return block;
}

SharedBlock::~SharedBlock() {
  if (mapped_) api_.cuMemUnmap(address_, size_);
  if (address_ != 0) api_.cuMemAddressFree(address_, size_);
  api_.cuMemRelease(handle_);
}

absl::StatusOr<UniqueFd> SharedBlock::Export() const {
  int fd = -1;
  GATHERD_RETURN_IF_ERROR(api_.Check(
      "exporting GPU memory",
      api_.cuMemExportToShareableHandle(&fd, handle_, kPosixDescriptor, 0)));
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return UniqueFd(fd);
}

absl::Status SharedBlock::Map(int ordinal) {
  const auto check = [&](Code code) {
    return api_.Check("mapping GPU memory", code);
  };
  GATHERD_RETURN_IF_ERROR(
      check(api_.cuMemAddressReserve(&address_, size_, 0, 0, 0)));
  GATHERD_RETURN_IF_ERROR(check(api_.cuMemMap(address_, size_, 0, handle_, 0)));
  mapped_ = true;
  const Access access{.location = {.device = ordinal}};
  return check(api_.cuMemSetAccess(address_, size_, &access, 1));
}

}  // namespace gatherd::cuda_driver
