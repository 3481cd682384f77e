gatherd_library(cuda_driver
  SOURCES driver.cc shared_block.cc
  PUBLIC gatherd::base absl::function_ref)

if(GATHERD_CUDA AND CMAKE_CUDA_COMPILER)
  add_library(gatherd_cuda_abi_check OBJECT abi_check.cc)
  target_link_libraries(gatherd_cuda_abi_check PRIVATE gatherd::cuda_driver)
  target_include_directories(gatherd_cuda_abi_check SYSTEM PRIVATE
                             ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
