set(generated ${CMAKE_CURRENT_BINARY_DIR}/gatherd/v1/gatherd)
add_custom_command(
  OUTPUT ${generated}.pb.cc ${generated}.pb.h ${generated}.grpc.pb.cc ${generated}.grpc.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> gatherd/v1/gatherd.proto
  DEPENDS gatherd/v1/gatherd.proto)

gatherd_library(proto
  SOURCES ${generated}.pb.cc ${generated}.grpc.pb.cc
  PUBLIC protobuf::libprotobuf
  PRIVATE gRPC::grpc++)
target_include_directories(gatherd_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

gatherd_library(wire
  SOURCES wire/convert.cc wire/frame.cc wire/payload.cc wire/shared_memory.cc
  PUBLIC gatherd::proto gatherd::tensor gRPC::grpc++)
