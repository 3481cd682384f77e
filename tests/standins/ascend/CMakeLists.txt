# Stand-ins for CANN, in both of its library layouts. Each library exports only
# what its namesake does; the simulated machine behind them is one more library.
set(standins ${PROJECT_BINARY_DIR}/standins)
set(CMAKE_CXX_VISIBILITY_PRESET default)

add_library(gatherd_cann_machine SHARED machine.cc)
target_link_libraries(gatherd_cann_machine PUBLIC gatherd::standin_faults)
set_target_properties(gatherd_cann_machine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${standins})

foreach(part runtime descriptors embedding_bag index triangle)
  add_library(gatherd_cann_${part} OBJECT ${part}.cc)
  target_link_libraries(gatherd_cann_${part} PUBLIC gatherd_cann_machine)
endforeach()

add_custom_target(gatherd_ascend_standins)

function(cann_library layout name)
  list(TRANSFORM ARGN PREPEND gatherd_)
  set(target gatherd_${layout}_${name})
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${standins}/${layout})
  add_dependencies(gatherd_ascend_standins ${target})
endfunction()

cann_library(cann acl_rt cann_runtime)
cann_library(cann nnopbase cann_descriptors)
cann_library(cann opapi_nn cann_embedding_bag cann_index cann_nnopbase)
cann_library(cann opapi_math cann_triangle cann_nnopbase)

cann_library(cann-legacy ascendcl cann_runtime)
cann_library(cann-legacy nnopbase cann_descriptors)
cann_library(cann-legacy opapi cann_embedding_bag cann_index cann_triangle cann-legacy_nnopbase)
target_link_options(gatherd_cann-legacy_ascendcl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/legacy.map)

add_subdirectory(../../kernels/ascend ${PROJECT_BINARY_DIR}/tests/kernels/ascend)
