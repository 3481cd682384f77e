find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

gatherd_library(test_support
  SOURCES support/backend_harness.cc support/random_bags.cc support/random_chain.cc
  PUBLIC gatherd::plan GTest::gmock GTest::gtest_main)

function(gatherd_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE gatherd::test_support ${ARG_LIBRARIES})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
endfunction()

gatherd_test(kernels_test
  SOURCES kernels/buffer_test.cc kernels/gather_test.cc kernels/plan_test.cc
          kernels/pool_rows_test.cc kernels/scatter_test.cc
  LIBRARIES gatherd::cpu gatherd_simd)
gatherd_test(files_test
  SOURCES files/npy_test.cc files/reader_test.cc files/safetensors_test.cc files/writer_test.cc
  LIBRARIES gatherd::files)
gatherd_test(proto_test SOURCES proto/frame_test.cc LIBRARIES gatherd::wire)
gatherd_test(server_test
  SOURCES server/admission_test.cc server/fair_queue_test.cc server/host_limits_test.cc
          server/job_test.cc server/mapped_file_test.cc server/peer_test.cc
          server/worker_protocol_test.cc server/write_ids_test.cc
  LIBRARIES gatherd::access gatherd::engine gatherd::worker_protocol)
gatherd_test(client_test SOURCES client/client_test.cc LIBRARIES gatherd::client)
target_compile_definitions(client_test PRIVATE GATHERD_SERVER="$<TARGET_FILE:gatherd>"
                                               GATHERD_CONTROL="$<TARGET_FILE:gatherctl>")
add_dependencies(client_test gatherd gatherctl)

add_subdirectory(fuzz)
add_subdirectory(standins)

add_library(tsan_edges OBJECT EXCLUDE_FROM_ALL soak/tsan_edges.cc)
target_link_libraries(tsan_edges PRIVATE gRPC::grpc TBB::tbb ${CMAKE_DL_LIBS})
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  target_link_libraries(gatherd PRIVATE tsan_edges)
  target_link_libraries(gatherd-ascend-worker PRIVATE tsan_edges)
  target_link_libraries(client_test PRIVATE tsan_edges)
endif()

add_executable(cpp_caller EXCLUDE_FROM_ALL bench/cpp_caller.cc)
target_link_libraries(cpp_caller PRIVATE gatherd::client)

if(GATHERD_PYTHON)
  nanobind_add_module(gatherd_in_process NB_SUPPRESS_WARNINGS bench/in_process.cc)
  target_link_libraries(gatherd_in_process PRIVATE gatherd::cpu)
  nanobind_add_module(bare_grpc NB_SUPPRESS_WARNINGS EXCLUDE_FROM_ALL bench/bare_grpc.cc)
  target_link_libraries(bare_grpc PRIVATE gRPC::grpc++ absl::synchronization)
  set_target_properties(bare_grpc gatherd_in_process PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
endif()

add_subdirectory(gpu_kit EXCLUDE_FROM_ALL)
