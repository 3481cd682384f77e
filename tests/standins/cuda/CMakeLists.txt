get_property(sources GLOBAL PROPERTY GATHERD_CUDA_SOURCES)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)

gatherd_library(cuda_standin_driver
  SOURCES device.cc driver.cc
  PUBLIC gatherd::cuda_driver gatherd::standin_faults)

add_library(gatherd_libcuda_standin SHARED libcuda.cc)
target_link_libraries(gatherd_libcuda_standin PRIVATE gatherd::cuda_standin_driver)
set_target_properties(gatherd_libcuda_standin PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins/driver)

gatherd_library(cuda_standin
  SOURCES ${sources} runtime.cc
  PUBLIC gatherd::cuda_standin_driver gatherd::plan)
target_include_directories(gatherd_cuda_standin PUBLIC include)

add_executable(gatherd-cuda-standin-worker ${PROJECT_SOURCE_DIR}/server/worker/cuda_main.cc)
target_link_libraries(gatherd-cuda-standin-worker PRIVATE gatherd::worker gatherd::cuda_standin)
set_target_properties(gatherd-cuda-standin-worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/kernels/cuda tests)
