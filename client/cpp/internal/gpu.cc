#include "client/cpp/internal/gpu.h"

#include <utility>

#include "base/status.h"

namespace gatherd::internal {

using cuda_driver::SharedBlock;

class Gpu::Current {
 public:
  explicit Current(const Gpu& gpu)
      : api_(gpu.api_),
        pushed_(api_.cuCtxPushCurrent(gpu.context_) == cuda_driver::kSuccess) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    cuda_driver::Context ours = nullptr;
    if (pushed_) api_.cuCtxPopCurrent(&ours);
  }

 private:
  const cuda_driver::Api& api_;
  const bool pushed_;
};

absl::StatusOr<std::shared_ptr<Gpu>> Gpu::Open(int ordinal) {
  GATHERD_ASSIGN_OR_RETURN(const auto api, cuda_driver::Api::Load());
  GATHERD_ASSIGN_OR_RETURN(std::string uuid, api.UuidOf(ordinal));
  std::shared_ptr<Gpu> gpu(new Gpu(api, ordinal, std::move(uuid)));
  GATHERD_RETURN_IF_ERROR(
      api.Check("opening this process's GPU",
                api.cuDevicePrimaryCtxRetain(&gpu->context_, ordinal)));
  const Current current(*gpu);
  GATHERD_ASSIGN_OR_RETURN(gpu->granularity_,
                           SharedBlock::Granularity(api, ordinal));
  return gpu;
}

Gpu::~Gpu() {
  if (context_ != nullptr) api_.cuDevicePrimaryCtxRelease(ordinal_);
}

absl::StatusOr<Gpu::Block> Gpu::NewBlock(int64_t size) const {
  const Current current(*this);
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<SharedBlock> block,
                           SharedBlock::Create(api_, ordinal_, size));
  return Block(block.release(), [gpu = shared_from_this()](SharedBlock* done) {
    const Current current(*gpu);
    gpu->api_.cuCtxSynchronize();  // Unmapping waits for no kernel.
    delete done;
  });
}

absl::StatusOr<UniqueFd> Gpu::Export(const Block& block) const {
  const Current current(*this);
  return block->Export();
}

absl::StatusOr<Gpu::Fence> Gpu::NewFence() const {
  const Current current(*this);
  cuda_driver::Event event = nullptr;
  GATHERD_RETURN_IF_ERROR(
      api_.Check("creating an event",
                 api_.cuEventCreate(&event, cuda_driver::kEventWithoutTiming)));
  Fence fence(event, [gpu = shared_from_this()](cuda_driver::Event done) {
    const Current current(*gpu);
    gpu->api_.cuEventDestroy(done);
  });
  GATHERD_RETURN_IF_ERROR(
      api_.Check("recording an event", api_.cuCtxRecordEvent(context_, event)));
  return fence;
}

bool Gpu::HasPassed(const Fence& fence) const {
  const Current current(*this);
  return api_.cuEventQuery(fence.get()) == cuda_driver::kSuccess;
}

absl::Status Gpu::Await(const Fence& fence) const {
  const Current current(*this);
  return api_.Check("waiting for this process's GPU",
                    api_.cuEventSynchronize(fence.get()));
}

absl::Status Gpu::CopyWithin(Address from, int64_t size, Address to,
                             Stream stream) const {
  const Current current(*this);
  return api_.Check("copying an input on the GPU",
                    api_.cuMemcpyDtoDAsync(to, from, size, stream));
}

absl::Status Gpu::Synchronize(Stream stream) const {
  const Current current(*this);
  return api_.Check("waiting for this process's GPU",
                    api_.cuStreamSynchronize(stream));
}

absl::Status Gpu::Download(Address from, std::span<std::byte> to,
                           Stream stream) const {
  const Current current(*this);
  GATHERD_RETURN_IF_ERROR(
      api_.Check("copying an input from the GPU",
                 api_.cuMemcpyDtoHAsync(to.data(), from, to.size(), stream)));
  return Synchronize(stream);
}

absl::Status Gpu::Upload(std::span<const std::byte> from, Address to) const {
  const Current current(*this);
  GATHERD_RETURN_IF_ERROR(api_.Check(
      "copying a result to the GPU",
      api_.cuMemcpyHtoDAsync(to, from.data(), from.size(), nullptr)));
  return Synchronize(nullptr);
}

}  // namespace gatherd::internal
