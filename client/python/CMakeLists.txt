execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS gpu_values.cc mailbox.cc module.cc results.cc values.cc)
target_link_libraries(_core PRIVATE gatherd::client absl::synchronization)

# The dynamic loader merges some symbols of all shared copies of gRPC in a process, whatever their
# releases, which crashes beside conda-forge's grpcio or pyarrow. So the module has a hidden copy.
# conda-forge's own gRPC has no archives, and there the one copy serves all.
get_target_property(shared_grpc gRPC::grpc LOCATION)
cmake_path(GET shared_grpc PARENT_PATH grpc_folder)
if(EXISTS ${grpc_folder}/libgrpc.a)
  set(archives grpc++ grpc gpr upb address_sorting)
  list(TRANSFORM archives REPLACE "(.+)" "${grpc_folder}/lib\\1.a")
  # Our parts that call gRPC must come before it, or they would find the shared one.
  target_link_libraries(_core PRIVATE
    gatherd::dial gatherd::local gatherd::wire gatherd::proto gatherd::health_proto ${archives})
  target_link_options(_core PRIVATE LINKER:--as-needed,--exclude-libs,ALL)
  # Python may have loaded a C++ runtime older than the compiler's, as on any manylinux system.
  # The unwinder stays shared, since glibc ends a daemon thread with that one.
  target_link_options(_core PRIVATE -static-libstdc++)
endif()

# Lays the package out in the build tree as it is in a wheel, for PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/gatherd)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS gatherd/*.py)
foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/gatherd/torch)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
