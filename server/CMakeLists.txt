gatherd_library(log
  SOURCES log/log.cc
  PUBLIC gatherd::base
  PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf spdlog::spdlog)

gatherd_library(worker_protocol SOURCES worker/protocol.cc PUBLIC gatherd::plan)

gatherd_library(worker
  SOURCES worker/worker.cc
  PUBLIC gatherd::plan
  PRIVATE gatherd::worker_protocol absl::flat_hash_map)

gatherd_library(devices
  SOURCES devices/cpu_device.cc devices/device_set.cc devices/supervisor.cc
          devices/worker_device.cc devices/worker_process.cc
  PUBLIC gatherd::worker_protocol
  PRIVATE gatherd::cpu gatherd::log absl::flat_hash_map)

gatherd_library(store
  SOURCES store/arena.cc store/arenas.cc store/store.cc
  PUBLIC gatherd::devices absl::flat_hash_map absl::flat_hash_set
  PRIVATE gatherd::wire)

gatherd_library(engine
  SOURCES engine/admission.cc engine/catalog.cc engine/explainer.cc engine/graph.cc engine/health.cc
          engine/inputs.cc engine/job.cc engine/limits.cc engine/loader.cc engine/program.cc
          engine/step.cc engine/value.cc
  PUBLIC gatherd::health_proto gatherd::store gatherd::wire
  PRIVATE gatherd::cpu gatherd::files gatherd::log)
target_compile_definitions(gatherd_engine PUBLIC GATHERD_VERSION="${PROJECT_VERSION}")

gatherd_library(access
  SOURCES access/credentials.cc access/endpoint.cc access/listener.cc access/peer.cc access/tls.cc
          access/tokens.cc
  PUBLIC gatherd::base
  PRIVATE gatherd::certificates gRPC::grpc++ OpenSSL::Crypto)

gatherd_library(rpc
  SOURCES rpc/acceptor.cc rpc/call.cc rpc/health_service.cc rpc/metrics.cc rpc/parse.cc
          rpc/request_scope.cc rpc/run.cc rpc/server.cc rpc/tensor_service.cc rpc/thread_pool.cc
          inference/models.cc inference/service.cc inference/translate.cc
  PUBLIC gatherd::access gatherd::engine
  PRIVATE gatherd::inference_proto gatherd::log absl::cleanup gRPC::grpc++_reflection
          prometheus-cpp::pull)

gatherd_library(host_memory SOURCES host_memory.cc PRIVATE absl::strings)

add_executable(gatherd main.cc flags.cc)
target_link_libraries(gatherd PRIVATE gatherd::host_memory gatherd::log gatherd::rpc absl::synchronization
                                      CLI11::CLI11)

# Only these programs ever load a vendor's library.
foreach(vendor ascend cuda)
  if(TARGET gatherd::${vendor})
    add_executable(gatherd-${vendor}-worker worker/${vendor}_main.cc)
    target_link_libraries(gatherd-${vendor}-worker PRIVATE gatherd::worker gatherd::${vendor})
    add_dependencies(gatherd gatherd-${vendor}-worker)
  endif()
endforeach()
