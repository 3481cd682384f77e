# The kit's test-only programs. Each is built twice: for a GPU, and on the
# stand-in for rehearsals. Nothing here is ever installed.
function(kit_programs runtime fault_source)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${runtime})

  add_executable(faulting_worker_${runtime} faulting_worker.cc ${fault_source})
  target_link_libraries(faulting_worker_${runtime} PRIVATE gatherd::worker gatherd::${runtime})
  set_target_properties(faulting_worker_${runtime} PROPERTIES
    OUTPUT_NAME faulting-worker RUNTIME_OUTPUT_DIRECTORY ${folder})

  if(GATHERD_PYTHON)
    nanobind_add_module(bare_kernels_${runtime} NB_SUPPRESS_WARNINGS bare_kernels.cc)
    target_link_libraries(bare_kernels_${runtime} PRIVATE gatherd::${runtime})
    # Keeps our CUDA runtime apart from the one that PyTorch loads globally.
    target_link_options(bare_kernels_${runtime} PRIVATE LINKER:--exclude-libs,ALL)
    set_target_properties(bare_kernels_${runtime} PROPERTIES
      OUTPUT_NAME bare_kernels LIBRARY_OUTPUT_DIRECTORY ${folder})
  endif()
endfunction()

kit_programs(cuda_standin illegal_address_standin.cc)

if(TARGET gatherd::cuda)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # So that each file is linted once.
  kit_programs(cuda illegal_address.cu)
endif()
