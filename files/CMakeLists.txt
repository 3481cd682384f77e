gatherd_library(files
  SOURCES checkpoint.cc checkpoint_layout.cc format.cc fortran_order.cc input_file.cc
          name_patterns.cc npy.cc npy_header.cc output_file.cc safetensors.cc safetensors_header.cc
          shard_index.cc tensor_file.cc tensor_folder.cc tensor_writer.cc
  PUBLIC gatherd::tensor
  PRIVATE nlohmann_json::nlohmann_json xxhash)
