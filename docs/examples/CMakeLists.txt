add_executable(lookup lookup.cc)
target_link_libraries(lookup PRIVATE gatherd::client)
