gatherd_library(worker_protocol SOURCES worker/protocol.cc PUBLIC gatherd::plan)

gatherd_library(worker
  SOURCES worker/worker.cc
  PUBLIC gatherd::plan
  PRIVATE gatherd::worker_protocol absl::flat_hash_map)

gatherd_library(devices
  SOURCES devices/cpu_device.cc devices/device_set.cc devices/supervisor.cc
          devices/worker_device.cc devices/worker_process.cc
  PUBLIC gatherd::worker_protocol
  PRIVATE gatherd::cpu absl::flat_hash_map spdlog::spdlog)

gatherd_library(store
  SOURCES store/arena.cc store/arenas.cc store/store.cc
  PUBLIC gatherd::devices absl::flat_hash_map absl::flat_hash_set absl::synchronization
  PRIVATE gatherd::wire)

gatherd_library(engine
  SOURCES engine/catalog.cc engine/explainer.cc engine/graph.cc engine/health.cc engine/inputs.cc
          engine/job.cc engine/program.cc engine/step.cc engine/value.cc
  PUBLIC gatherd::health_proto gatherd::store gatherd::wire)
target_compile_definitions(gatherd_engine PUBLIC GATHERD_VERSION="${PROJECT_VERSION}")

gatherd_library(rpc
  SOURCES rpc/run.cc rpc/server.cc rpc/service.cc rpc/thread_pool.cc
  PUBLIC gatherd::engine
  PRIVATE gRPC::grpc++_reflection spdlog::spdlog)

add_executable(gatherd main.cc flags.cc)
target_link_libraries(gatherd PRIVATE gatherd::rpc CLI11::CLI11 spdlog::spdlog)

# Only these programs ever load a vendor's library.
foreach(vendor ascend cuda)
  if(TARGET gatherd::${vendor})
    add_executable(gatherd-${vendor}-worker worker/${vendor}_main.cc)
    target_link_libraries(gatherd-${vendor}-worker PRIVATE gatherd::worker gatherd::${vendor})
    add_dependencies(gatherd gatherd-${vendor}-worker)
  endif()
endforeach()
