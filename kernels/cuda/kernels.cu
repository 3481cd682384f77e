#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/mask_scan.cuh"
#include "kernels/cuda/rows.cuh"

namespace gatherd::cuda {
namespace {

cudaLaunchConfig_t ConfigOf(int blocks, cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream;
  return config;
}

}  // namespace

template <typename Program>
cudaError_t LaunchGather(Tier tier, int blocks, const Program& program,
                         const std::byte* source, std::byte* out,
                         cudaStream_t stream) {
  static_assert(sizeof(Program) + 2 * sizeof(void*) <= 4096,
                "too large for a kernel's parameters");
  const cudaLaunchConfig_t config = ConfigOf(blocks, stream);
  const auto launch = [&](auto kernel, auto unit) {
    using Unit = decltype(unit);
    return cudaLaunchKernelEx(&config, kernel, program,
                              reinterpret_cast<const Unit*>(source),
                              reinterpret_cast<Unit*>(out));
  };
  if (tier == Tier::kRows) {
    return program.aligned ? launch(GatherRows<Program, true>, Word{})
                           : launch(GatherRows<Program, false>, Word{});
  }
  const auto launch_on = [&](auto element) {
    using Element = decltype(element);
    return tier == Tier::kColumns
               ? launch(GatherColumns<Program, Element>, element)
               : launch(GatherElements<Program, Element>, element);
  };
  if (program.width == 1) return launch_on(uint8_t{});
  if (program.width == 2) return launch_on(uint16_t{});
  if (program.width == 4) return launch_on(uint32_t{});
  if (program.width == 8) return launch_on(uint64_t{});
  return launch(GatherElements<Program, Word>, Word{});
}

template cudaError_t LaunchGather(Tier, int, const NarrowProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);
template cudaError_t LaunchGather(Tier, int, const WideProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);
template cudaError_t LaunchGather(Tier, int, const SpilledProgram&,
                                  const std::byte*, std::byte*, cudaStream_t);

cudaError_t LaunchMaskScan(int blocks, const MaskScan& scan,
                           const uint64_t* words, const int64_t* counts,
                           int64_t* positions, cudaStream_t stream) {
  const cudaLaunchConfig_t config = ConfigOf(blocks, stream);
  return cudaLaunchKernelEx(&config, ScanMask, scan, words, counts, positions);
}

}  // namespace gatherd::cuda
