gatherd_library(log
  SOURCES log/log.cc
  PUBLIC gatherd::base
  PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf spdlog::spdlog)

gatherd_library(async
  SOURCES async/broadcast.cc async/semaphore.cc async/thread_pool.cc async/waiter.cc
  PUBLIC gatherd::base absl::flat_hash_map absl::flat_hash_set absl::function_ref
  PRIVATE gatherd::log)

add_custom_command(
  OUTPUT worker.pb.cc worker.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/worker --cpp_out=. worker.proto
  DEPENDS worker/worker.proto)
gatherd_library(worker_protocol
  SOURCES worker/protocol.cc ${CMAKE_CURRENT_BINARY_DIR}/worker.pb.cc
  PUBLIC gatherd::plan protobuf::libprotobuf)
target_include_directories(gatherd_worker_protocol SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

gatherd_library(worker
  SOURCES worker/lanes.cc worker/worker.cc
  PUBLIC gatherd::plan
  PRIVATE gatherd::worker_protocol absl::flat_hash_map)

gatherd_library(devices
  SOURCES devices/before_images.cc devices/cold_reads.cc devices/cpu_device.cc
          devices/device_set.cc devices/file_pages.cc devices/generation.cc
          devices/mapped_file.cc devices/pass.cc devices/sharded_tensor.cc devices/storage.cc
          devices/supervisor.cc devices/worker_commands.cc devices/worker_device.cc
          devices/worker_process.cc
  PUBLIC gatherd::async gatherd::plan
  PRIVATE gatherd::cpu gatherd::log gatherd::worker_protocol absl::flat_hash_map)

gatherd_library(shards
  SOURCES shards/excerpt.cc shards/fetch.cc shards/fetcher.cc
  PUBLIC gatherd::devices)

gatherd_library(store
  SOURCES store/leases.cc store/store.cc store/write_ids.cc
  PUBLIC gatherd::devices absl::btree absl::flat_hash_map absl::flat_hash_set)

add_custom_command(
  OUTPUT folder.pb.cc folder.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/folder --cpp_out=. folder.proto
  DEPENDS folder/folder.proto)
gatherd_library(folder
  SOURCES folder/checkpoint.cc folder/data_folder.cc folder/disk_file.cc folder/entry_file.cc
          folder/journal.cc ${CMAKE_CURRENT_BINARY_DIR}/folder.pb.cc
  PUBLIC gatherd::store protobuf::libprotobuf
  PRIVATE gatherd::files gatherd::log absl::cleanup xxhash)
target_include_directories(gatherd_folder SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

# It sees no message of the protocol and no transport, since it links none.
gatherd_library(engine
  SOURCES engine/admission.cc engine/admission_policy.cc engine/committer.cc engine/explainer.cc
          engine/graph.cc engine/inputs.cc engine/job.cc engine/limits.cc engine/loader.cc
          engine/lookup.cc engine/planner.cc engine/step.cc engine/value.cc
          engine/written_tensor.cc
  PUBLIC gatherd::shards gatherd::store
  PRIVATE gatherd::cpu gatherd::files gatherd::folder gatherd::log)

gatherd_library(shared_memory
  SOURCES shared_memory/arena.cc shared_memory/arenas.cc shared_memory/gpu_blocks.cc
          shared_memory/kept_blocks.cc
  PUBLIC gatherd::devices absl::flat_hash_map
  PRIVATE gatherd::wire)

gatherd_library(access
  SOURCES access/credentials.cc access/endpoint.cc access/listener.cc access/local_address.cc
          access/peer.cc access/tls.cc access/tokens.cc
  PUBLIC gatherd::base
  PRIVATE gatherd::certificates gRPC::grpc++ OpenSSL::Crypto)

gatherd_library(rpc
  SOURCES rpc/acceptor.cc rpc/call.cc rpc/catalog.cc rpc/gpu_slots.cc rpc/grpc_call.cc
          rpc/grpc_peers.cc rpc/health.cc rpc/health_service.cc rpc/lease_holders.cc
          rpc/local_server.cc rpc/lookup_group.cc rpc/metrics.cc rpc/outbox.cc rpc/parse.cc rpc/poller.cc
          rpc/program_messages.cc rpc/request_scope.cc rpc/run.cc rpc/run_many.cc rpc/run_stream.cc
          rpc/server.cc rpc/shard_calls.cc rpc/streamed_request.cc rpc/tensor_service.cc
          inference/models.cc inference/service.cc inference/translate.cc
  PUBLIC gatherd::access gatherd::engine gatherd::shared_memory
  PRIVATE gatherd::dial gatherd::health_proto gatherd::inference_proto gatherd::local gatherd::log
          absl::cleanup gRPC::grpc++_reflection prometheus-cpp::pull)
target_compile_definitions(gatherd_rpc PUBLIC GATHERD_VERSION="${PROJECT_VERSION}")

add_executable(gatherd main.cc flags.cc)
target_link_libraries(gatherd PRIVATE gatherd::log gatherd::rpc absl::synchronization CLI11::CLI11)

# Only these programs ever load a vendor's library.
foreach(vendor ascend cuda)
  if(TARGET gatherd::${vendor})
    add_executable(gatherd-${vendor}-worker worker/${vendor}_main.cc)
    target_link_libraries(gatherd-${vendor}-worker PRIVATE gatherd::worker gatherd::${vendor})
    add_dependencies(gatherd gatherd-${vendor}-worker)
  endif()
endforeach()
