# CANN is loaded at run time, so this builds without it.
gatherd_library(ascend
  SOURCES abi_check.cc acl.cc bags.cc context.cc launch.cc lower.cc pool.cc stream.cc vendor.cc
  PUBLIC gatherd::plan
  PRIVATE gatherd::cpu ${CMAKE_DL_LIBS})

if(NOT "$ENV{ASCEND_HOME_PATH}" STREQUAL "")
  message(STATUS "Checking the Ascend declarations against $ENV{ASCEND_HOME_PATH}/include")
  set_source_files_properties(abi_check.cc PROPERTIES
    COMPILE_DEFINITIONS GATHERD_HAVE_CANN_HEADERS
    COMPILE_OPTIONS "-isystem;$ENV{ASCEND_HOME_PATH}/include")
endif()
