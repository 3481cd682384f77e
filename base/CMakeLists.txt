gatherd_library(base
  SOURCES process.cc random_id.cc socket.cc status.cc text_file.cc utf8.cc
  PUBLIC absl::cord absl::status absl::statusor absl::strings)
