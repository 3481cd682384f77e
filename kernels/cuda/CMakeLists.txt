# The tests compile the same files against a stand-in runtime.
set(sources enqueue.cc errors.cc kernels.cu launch.cc pool.cc stream.cc vendor.cc)
list(APPEND sources bags.cu index_check.cu patch.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY GATHERD_CUDA_SOURCES ${sources})

if(NOT GATHERD_CUDA OR NOT CMAKE_CUDA_COMPILER)
  return()
endif()

gatherd_library(cuda SOURCES ${sources} PUBLIC gatherd::cuda_driver gatherd::plan)
target_include_directories(gatherd_cuda SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(gatherd_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
set_target_properties(gatherd_cuda PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  EXPORT_COMPILE_COMMANDS OFF)  # So that each file is linted once, in the stand-in's build.
