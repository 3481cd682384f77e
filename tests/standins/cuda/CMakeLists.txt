get_property(sources GLOBAL PROPERTY GATHERD_CUDA_SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)

gatherd_library(cuda_standin
  SOURCES ${sources} device.cc runtime.cc
  PUBLIC gatherd::plan gatherd::standin_faults)
target_include_directories(gatherd_cuda_standin PUBLIC include)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/kernels/cuda tests)
