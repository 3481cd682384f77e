gatherd_library(files
  SOURCES format.cc fortran_order.cc input_file.cc npy.cc npy_header.cc output_file.cc
          safetensors.cc safetensors_header.cc tensor_file.cc
  PUBLIC gatherd::tensor
  PRIVATE absl::cleanup nlohmann_json::nlohmann_json xxhash)
