gatherd_library(base
  SOURCES process.cc random_id.cc socket.cc status.cc
  PUBLIC absl::cord absl::status absl::statusor absl::strings)
