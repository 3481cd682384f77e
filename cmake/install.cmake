# What `cmake --install` and the wheel hold, in three components:
#   programs     the server, its workers and gatherctl
#   development  the C++ client, for find_package(gatherd)
#   python       the extension module; only the wheel asks for it

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The server looks for its workers beside itself.
foreach(program gatherd gatherctl gatherd-ascend-worker gatherd-cuda-worker)
  if(TARGET ${program})
    install(TARGETS ${program} COMPONENT programs)
  endif()
endforeach()

if(GATHERD_PYTHON)
  install(TARGETS _core DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endif()

# The client and the parts that it uses are installed as one library, libgatherd.a.
function(gatherd_bundle part)
  target_sources(gatherd_bundle PRIVATE $<TARGET_OBJECTS:${part}>)
  get_target_property(libraries ${part} LINK_LIBRARIES)
  foreach(library IN LISTS libraries)
    if(library MATCHES "^gatherd::(.+)")
      gatherd_bundle(gatherd_${CMAKE_MATCH_1})
    else()
      target_link_libraries(gatherd_bundle PUBLIC ${library})
    endif()
  endforeach()
endfunction()

add_library(gatherd_bundle STATIC)
gatherd_bundle(gatherd_client)
target_compile_features(gatherd_bundle PUBLIC cxx_std_23)
set_target_properties(gatherd_bundle PROPERTIES
  EXPORT_NAME client LINKER_LANGUAGE CXX OUTPUT_NAME gatherd)
install(TARGETS gatherd_bundle EXPORT gatherd COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/gatherd)
write_basic_package_version_file(gatherd-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT gatherd NAMESPACE gatherd:: FILE gatherd-targets.cmake DESTINATION ${package}
        COMPONENT development)
configure_file(cmake/gatherd-config.cmake.in gatherd-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gatherd-config.cmake
              ${PROJECT_BINARY_DIR}/gatherd-config-version.cmake
        DESTINATION ${package} COMPONENT development)

# Users include a public header as "gatherd/NAME.h". In this tree that forwards to the source; the
# installed copy has its own includes renamed to match.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/installed_headers)
file(GLOB headers CONFIGURE_DEPENDS base/status.h client/cpp/*.h kernels/tensor/*.h)
foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  file(CONFIGURE OUTPUT include/gatherd/${name} CONTENT "#include \"${header}\"\n")

  set(copy ${PROJECT_BINARY_DIR}/installed_headers/${name})
  add_custom_command(OUTPUT ${copy} DEPENDS ${header} VERBATIM
    COMMAND sed -E "s,^(#include .)(base|client/cpp|kernels/tensor)/,\\1gatherd/," ${header} > ${copy})
  list(APPEND copies ${copy})
endforeach()
add_custom_target(gatherd_headers ALL DEPENDS ${copies})
install(FILES ${copies} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gatherd COMPONENT development)
target_include_directories(gatherd_client INTERFACE ${PROJECT_BINARY_DIR}/include)
