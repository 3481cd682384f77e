gatherd_library(tensor
  SOURCES tensor/block.cc tensor/buffer.cc tensor/dtype.cc tensor/shape.cc tensor/tensor.cc
  PUBLIC gatherd::base absl::function_ref absl::inlined_vector)

# Highway picks the instruction set at run time. No server stops at SSSE3.
add_library(gatherd_simd INTERFACE)
target_link_libraries(gatherd_simd INTERFACE hwy::hwy)
target_compile_definitions(gatherd_simd INTERFACE HWY_DISABLED_TARGETS=HWY_SSSE3)

gatherd_library(plan
  SOURCES plan/bounds.cc plan/compose.cc plan/embedding_bag.cc plan/evaluate.cc plan/index.cc
          plan/indices.cc plan/key.cc plan/mask.cc plan/ops.cc plan/parallel.cc plan/plan.cc
          plan/runs.cc plan/scatter.cc plan/sectors.cc
  PUBLIC gatherd::tensor absl::function_ref
  PRIVATE gatherd_simd TBB::tbb)

gatherd_library(cpu
  SOURCES cpu/add.cc cpu/cells.cc cpu/compress.cc cpu/gather.cc cpu/pattern.cc cpu/pick.cc
          cpu/pool_rows.cc cpu/reduce.cc cpu/scatter.cc cpu/shuffle.cc
  PUBLIC gatherd::plan
  PRIVATE gatherd_simd)

# Sums then have the same bits with and without FMA.
set_source_files_properties(cpu/add.cc cpu/reduce.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Highway includes each of their files once for each instruction set.
set_target_properties(gatherd_plan gatherd_cpu PROPERTIES UNITY_BUILD OFF)

add_subdirectory(cuda_driver)
add_subdirectory(cuda)
add_subdirectory(ascend)
