cmake_minimum_required(VERSION 4.4)
project(gatherd VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "gatherd needs GCC 16, but ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer one.")
endif()

option(GATHERD_CUDA "Build the CUDA back end, if there is a CUDA compiler" ON)
option(GATHERD_PYTHON "Build the Python module" OFF)
option(GATHERD_TESTS "Build the tests, examples and benchmarks" OFF)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_ADD_CUSTOM_COMMAND_DEPENDS_EXPLICIT_ONLY ON)  # Or protoc waits for whole libraries.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # For libraries outside the system's folders.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# For CMAKE_UNITY_BUILD: one file for each library, which checkouts can share through ccache.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
# Debian's Abseil includes <ciso646>, which has a #warning.
add_compile_options(-Wall -Wextra $<$<COMPILE_LANGUAGE:CXX>:-Wno-cpp>)
if(CMAKE_UNITY_BUILD)  # GCC then takes each source for a header.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

if(GATHERD_CUDA)
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc)
  if(CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "The GPUs to compile for")
    set(CMAKE_CUDA_STANDARD 20)
    # nvcc 13.0 predates GCC 16, which gets only the code that launches the kernels from it. It
    # cannot read that compiler's headers without C++20, its newest, even in CMake's first probe.
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
    set(CMAKE_CUDA_FLAGS_INIT "--allow-unsupported-compiler -std=c++20")
    enable_language(CUDA)
  endif()
endif()

include(cmake/dependencies.cmake)

# Declares one part of the project. A part lists what it may use, so that a wrong
# dependency does not link.
function(gatherd_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(gatherd_${name} STATIC ${ARG_SOURCES})
  add_library(gatherd::${name} ALIAS gatherd_${name})
  target_include_directories(gatherd_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_features(gatherd_${name} PUBLIC cxx_std_23)
  target_link_libraries(gatherd_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(files)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
include(cmake/install.cmake)

if(GATHERD_TESTS)
  enable_testing()
  add_subdirectory(docs/examples)
  add_subdirectory(tests)
endif()
