include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/gatherd-targets.cmake)
