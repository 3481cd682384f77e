add_executable(gatherctl
  commands.cc download.cc element.cc flags.cc id_list.cc json_printer.cc main.cc operands.cc put.cc
  text.cc text_printer.cc values.cc load/bags.cc load/chart.cc load/driver.cc load/indices.cc
  load/load.cc load/report.cc load/results.cc load/table.cc load/versions.cc load/workload.cc)
target_compile_definitions(gatherctl PRIVATE GATHERD_VERSION="${PROJECT_VERSION}")
target_link_libraries(gatherctl PRIVATE
  gatherd::client gatherd::files gatherd::relay absl::hash absl::str_format absl::synchronization
  CLI11::CLI11 nlohmann_json::nlohmann_json)

# These run once, and optimising their libraries' templates takes long.
set_source_files_properties(flags.cc json_printer.cc PROPERTIES COMPILE_OPTIONS -Og)
