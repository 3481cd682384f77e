gatherd_test(cuda_test
  SOURCES bags_test.cc gather_test.cc kernel_test.cc launch_test.cc standin_test.cc
  LIBRARIES gatherd::cuda_standin gatherd::cpu)

# The same checks of results on a real GPU. They are skipped if there is none.
if(TARGET gatherd::cuda)
  add_executable(cuda_gpu_test bags_test.cc gather_test.cc kernel_test.cc)
  target_link_libraries(cuda_gpu_test PRIVATE gatherd::cuda gatherd::cpu gatherd::test_support)
  set_target_properties(cuda_gpu_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  gtest_discover_tests(cuda_gpu_test TEST_PREFIX Gpu DISCOVERY_MODE PRE_TEST)
endif()
