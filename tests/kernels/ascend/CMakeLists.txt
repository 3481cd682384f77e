# Unlike the stand-ins, the tests export nothing.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

gatherd_test(ascend_test
  SOURCES backend_test.cc bags_test.cc main.cc memory_test.cc standin_test.cc
  LIBRARIES gatherd::ascend gatherd::cpu gatherd_cann_machine)
target_compile_definitions(ascend_test PRIVATE GATHERD_STANDINS="${PROJECT_BINARY_DIR}/standins")
add_dependencies(ascend_test gatherd_ascend_standins)
