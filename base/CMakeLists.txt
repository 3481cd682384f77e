gatherd_library(base
  SOURCES descriptor_limit.cc host_limits.cc process.cc random_id.cc socket.cc spinner.cc status.cc
          text_file.cc utf8.cc
  PUBLIC absl::cord absl::function_ref absl::status absl::statusor absl::strings)
# Not linked, or the installed package would ask its users for it.
target_include_directories(gatherd_base SYSTEM PRIVATE ${GATHERD_utfcpp_FOLDER})

gatherd_library(certificates
  SOURCES certificates.cc
  PUBLIC gatherd::base
  PRIVATE absl::time OpenSSL::Crypto)
