option(GATHERD_FUZZ "Link the fuzz targets with libFuzzer" OFF)

# Without libFuzzer, a target is a test that replays its corpus.
gatherd_library(fuzz_replay SOURCES replay.cc)

function(gatherd_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LIBRARIES")
  add_executable(fuzz_${name} ${name}.cc ${ARG_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE ${ARG_LIBRARIES})
  if(GATHERD_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz_${name} PRIVATE gatherd::fuzz_replay)
    add_test(NAME FuzzCorpus.${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

gatherd_fuzzer(npy LIBRARIES gatherd::files)
gatherd_fuzzer(plan SOURCES reference.cc LIBRARIES gatherd::cpu gatherd_simd absl::int128)
gatherd_fuzzer(ring LIBRARIES gatherd::local)
gatherd_fuzzer(safetensors LIBRARIES gatherd::files nlohmann_json::nlohmann_json)
gatherd_fuzzer(wire LIBRARIES gatherd::wire)

if(GATHERD_FUZZ)
  # Tracing these loops over elements would take most of the time, and guide nothing.
  target_compile_options(gatherd_cpu PRIVATE -fno-sanitize-coverage=trace-cmp)
  target_compile_options(gatherd_plan PRIVATE -fno-sanitize-coverage=trace-cmp)
  set_source_files_properties(plan.cc reference.cc PROPERTIES COMPILE_OPTIONS
                              -fno-sanitize=fuzzer-no-link)
endif()
