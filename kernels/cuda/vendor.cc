#include "kernels/cuda/vendor.h"

#include <cuda_runtime.h>

#include <bit>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/pool.h"
#include "kernels/cuda/stream.h"
#include "kernels/cuda_driver/shared_block.h"

namespace gatherd::cuda {
namespace {

// Each thread has its own current device.
absl::Status UseDevice(int ordinal) {
  return Check(absl::StrCat("opening GPU ", ordinal), cudaSetDevice(ordinal));
}

absl::StatusOr<cuda_driver::Api> FindDriver() {
  return cuda_driver::Api::Resolve([](const char* name) {
    void* function = nullptr;
    Discard(cudaGetDriverEntryPointByVersion(
        name, &function, cuda_driver::kVersion, cudaEnableDefault, nullptr));
    return function;
  });
}

struct RegisteredRange final : PinnedRange {
  explicit RegisteredRange(void* start) : registration(start) {}

  Registration registration;
};

class ImportedBlock final : public GpuMemory {
 public:
  explicit ImportedBlock(std::unique_ptr<cuda_driver::SharedBlock> block)
      : GpuMemory(std::bit_cast<std::byte*>(block->address()), block->size()),
        block_(std::move(block)) {}

 private:
  std::unique_ptr<cuda_driver::SharedBlock> block_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int ordinal, const cuda_driver::Api& driver,
              std::unique_ptr<Pool> pool)
      : ordinal_(ordinal), driver_(driver), pool_(std::move(pool)) {}

  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(
      std::span<std::byte> area) override {
    GATHERD_RETURN_IF_ERROR(UseDevice(ordinal_));
    return OpenStreamOn(*pool_, area);
  }

  absl::StatusOr<std::unique_ptr<PinnedRange>> Pin(
      std::span<std::byte> bytes) override {
    GATHERD_RETURN_IF_ERROR(UseDevice(ordinal_));
    GATHERD_RETURN_IF_ERROR(Check(
        "pinning host memory",
        cudaHostRegister(bytes.data(), bytes.size(), cudaHostRegisterMapped)));
    return std::make_unique<RegisteredRange>(bytes.data());
  }

  // A lost context fails this too, and is then seen by the next call.
  absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int fd,
                                                       int64_t size) override {
    auto block = cuda_driver::SharedBlock::Import(driver_, ordinal_, fd, size);
    if (block.ok()) return std::make_unique<ImportedBlock>(*std::move(block));
    return block.status();
  }

  int64_t memory_used() const override { return pool_->used(); }
  int64_t memory_limit() const override { return pool_->limit(); }

 private:
  const int ordinal_;
  const cuda_driver::Api driver_;
  std::unique_ptr<Pool> pool_;
};

std::string FormatVersion(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::StatusOr<int> CountDevices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  absl::Status status = Check("counting GPUs", error);
  if (status.ok() && count > 0) return count;
  if (status.ok() || error == cudaErrorNoDevice) {
    return absl::NotFoundError(
        "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES");
  }
  if (error != cudaErrorInsufficientDriver) return status;

  int driver = 0;
  Discard(cudaDriverGetVersion(&driver));
  if (driver == 0) return absl::NotFoundError("no NVIDIA driver is installed");
  return absl::NotFoundError(absl::StrCat(
      "the NVIDIA driver is too old: it supports CUDA ", FormatVersion(driver),
      ", but this build uses ", FormatVersion(CUDART_VERSION)));
}

std::string UuidOf(int ordinal) {
  const absl::StatusOr<cuda_driver::Api> driver = FindDriver();
  return driver.ok() ? driver->UuidOf(ordinal).value_or("") : "";
}

absl::StatusOr<std::unique_ptr<Backend>> Open(int ordinal,
                                              int64_t memory_limit) {
  GATHERD_RETURN_IF_ERROR(UseDevice(ordinal));
  if (memory_limit == 0) {
    size_t available = 0;
    size_t total = 0;
    GATHERD_RETURN_IF_ERROR(
        Check("measuring device memory", cudaMemGetInfo(&available, &total)));
    // The rest is for kernel code and for the gaps in the pool.
    memory_limit = static_cast<int64_t>(available / 10 * 9);
  }
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<Pool> pool,
                           Pool::Create(ordinal, memory_limit));
  GATHERD_ASSIGN_OR_RETURN(const cuda_driver::Api driver, FindDriver());
  return std::make_unique<CudaBackend>(ordinal, driver, std::move(pool));
}

std::string NameKernel(const Plan& plan, Range range, int64_t source_bytes) {
  return NameOf(ChooseLaunch(plan, range, source_bytes));
}

}  // namespace

Vendor GetVendor() { return {"cuda", CountDevices, UuidOf, Open, NameKernel}; }

}  // namespace gatherd::cuda
