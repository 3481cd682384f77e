add_library(gatherd_disk_standin MODULE disk.cc libc.cc)
target_include_directories(gatherd_disk_standin PRIVATE ${PROJECT_SOURCE_DIR})
# It is loaded before a sanitizer's runtime.
target_compile_options(gatherd_disk_standin PRIVATE -fno-sanitize=all)
target_link_options(gatherd_disk_standin PRIVATE -fno-sanitize=all)
set_target_properties(gatherd_disk_standin PROPERTIES
  OUTPUT_NAME disk LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins)
