function(gatherd_proto_library name file)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${file})
  add_custom_command(
    OUTPUT ${generated}.pb.cc ${generated}.pb.h ${generated}.grpc.pb.cc ${generated}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${file}.proto
    DEPENDS ${file}.proto)
  gatherd_library(${name}
    SOURCES ${generated}.pb.cc ${generated}.grpc.pb.cc
    PUBLIC protobuf::libprotobuf
    PRIVATE gRPC::grpc++)
  target_include_directories(gatherd_${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

gatherd_proto_library(proto gatherd/v1/gatherd)
gatherd_proto_library(health_proto grpc/health/v1/health)
gatherd_proto_library(inference_proto inference/inference)

gatherd_library(wire
  SOURCES wire/convert.cc wire/field_reader.cc wire/frame.cc wire/payload.cc wire/poll.cc
          wire/shared_memory.cc
  PUBLIC gatherd::proto gatherd::tensor gRPC::grpc++)

gatherd_library(local
  SOURCES local/loop.cc local/pipe.cc local/stream.cc
  PUBLIC gatherd::wire absl::flat_hash_map)
