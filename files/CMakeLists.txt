gatherd_library(files
  SOURCES format.cc fortran_order.cc input_file.cc npy.cc npy_header.cc output_file.cc
          safetensors.cc safetensors_header.cc tensor_file.cc tensor_writer.cc
  PUBLIC gatherd::tensor
  PRIVATE nlohmann_json::nlohmann_json xxhash)
