get_property(sources GLOBAL PROPERTY GATHERD_CUDA_SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)

gatherd_library(cuda_standin
  SOURCES ${sources} device.cc runtime.cc
  PUBLIC gatherd::plan gatherd::standin_faults)
target_include_directories(gatherd_cuda_standin PUBLIC include)

add_executable(gatherd-cuda-standin-worker ${PROJECT_SOURCE_DIR}/server/worker/cuda_main.cc)
target_link_libraries(gatherd-cuda-standin-worker PRIVATE gatherd::worker gatherd::cuda_standin)
set_target_properties(gatherd-cuda-standin-worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/kernels/cuda tests)
