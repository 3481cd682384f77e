# How to reach a server, which shards need too.
gatherd_library(dial
  SOURCES cpp/internal/address.cc cpp/internal/endpoint.cc cpp/internal/fork.cc
          cpp/internal/mapping.cc cpp/internal/replicas.cc cpp/internal/tls.cc
  PUBLIC gatherd::tensor
  PRIVATE gatherd::certificates gRPC::grpc++)

gatherd_library(client
  SOURCES cpp/client.cc cpp/explanation.cc cpp/expr.cc cpp/gpu_tensor.cc cpp/progress.cc
          cpp/strided_tensor.cc cpp/internal/arena.cc cpp/internal/call.cc cpp/internal/chore.cc
          cpp/internal/connection.cc cpp/internal/connections.cc cpp/internal/exchange.cc
          cpp/internal/gpu.cc cpp/internal/gpu_pool.cc cpp/internal/gpu_route.cc
          cpp/internal/grpc_medium.cc cpp/internal/input_block.cc cpp/internal/lease.cc
          cpp/internal/local_medium.cc cpp/internal/nearby_server.cc cpp/internal/patience.cc
          cpp/internal/private_server.cc cpp/internal/reactor.cc cpp/internal/relay.cc
          cpp/internal/prepared_requests.cc cpp/internal/request.cc cpp/internal/session.cc
          cpp/internal/shared_stream.cc cpp/internal/transport.cc cpp/internal/verbs.cc
  PUBLIC gatherd::tensor
  PRIVATE gatherd::cuda_driver gatherd::dial gatherd::health_proto gatherd::local
          absl::cleanup absl::flat_hash_map absl::str_format absl::time)

gatherd_library(relay
  SOURCES relay/serve.cc
  PUBLIC gatherd::base
  PRIVATE gatherd::client gatherd::local)

add_subdirectory(cli)

if(GATHERD_PYTHON)
  add_subdirectory(python)
endif()
