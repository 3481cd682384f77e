# Finds the system's libraries, and names all that are missing at once.

# CMake would also search beside each folder on PATH, and so mix the system's libraries with those
# of whichever conda environment is active. CMAKE_PREFIX_PATH names one that is meant.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

foreach(package absl CLI11 hwy nlohmann_json prometheus-cpp spdlog TBB)
  find_package(${package} CONFIG)
endforeach()
find_package(OpenSSL)

# Debian's gRPC package ends the configuration if the plugin is not installed too.
find_program(GATHERD_GRPC_PLUGIN grpc_cpp_plugin)
if(GATHERD_GRPC_PLUGIN)
  find_package(gRPC CONFIG)
endif()

# These two are used as headers alone, and lack a CMake package that Debian and conda-forge share.
function(gatherd_find_headers target header)
  find_path(GATHERD_${target}_FOLDER ${header} PATH_SUFFIXES ${ARGN})
  if(GATHERD_${target}_FOLDER)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${GATHERD_${target}_FOLDER})
  endif()
endfunction()
gatherd_find_headers(utfcpp utf8/core.h utf8cpp)
gatherd_find_headers(xxhash xxhash.h)

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)

# ./dev reads the names of Debian's packages from the calls of this macro.
macro(gatherd_require target debian_package)
  if(NOT TARGET ${target})
    list(APPEND missing_targets ${target})
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

gatherd_require(absl::status libabsl-dev)
gatherd_require(CLI11::CLI11 libcli11-dev)
gatherd_require(gRPC::grpc++ libgrpc++-dev)
gatherd_require(gRPC::grpc_cpp_plugin protobuf-compiler-grpc)
gatherd_require(hwy::hwy libhwy-dev)
gatherd_require(nlohmann_json::nlohmann_json nlohmann-json3-dev)
gatherd_require(OpenSSL::SSL libssl-dev)
gatherd_require(prometheus-cpp::core prometheus-cpp-dev)
gatherd_require(protobuf::libprotobuf libprotobuf-dev)
gatherd_require(spdlog::spdlog libspdlog-dev)
gatherd_require(TBB::tbb libtbb-dev)
gatherd_require(utfcpp libutfcpp-dev)
gatherd_require(xxhash libxxhash-dev)

if(GATHERD_PYTHON)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  gatherd_require(Python::Module python3-dev)
endif()

if(missing_targets)
  list(JOIN missing_targets ", " missing_targets)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Cannot find ${missing_targets}. On Debian or Ubuntu, run:\n"
                      "  sudo apt install ${missing_packages}\n")
endif()
