# Stand-ins for the vendors' runtimes. Nothing here is ever installed.
gatherd_library(standin_faults SOURCES faults.cc)

add_subdirectory(cuda)
add_subdirectory(ascend)
add_subdirectory(disk)
