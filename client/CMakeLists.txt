gatherd_library(client
  SOURCES cpp/client.cc cpp/explanation.cc cpp/expr.cc cpp/internal/arena.cc
          cpp/internal/connection.cc cpp/internal/exchanges.cc cpp/internal/mapping.cc
          cpp/internal/patience.cc cpp/internal/private_server.cc cpp/internal/request.cc
          cpp/internal/session.cc cpp/internal/stream.cc cpp/internal/transport.cc
  PUBLIC gatherd::tensor
  PRIVATE gatherd::wire absl::cleanup absl::flat_hash_map)

if(GATHERD_PYTHON)
  add_subdirectory(python)
endif()
