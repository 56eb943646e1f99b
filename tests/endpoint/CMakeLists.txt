add_library(endpoint_fixture STATIC fixture.c)
target_link_libraries(endpoint_fixture PUBLIC test_support sv::endpoint)

foreach(topic connection group qp request)
  sv_scenario_test(endpoint_${topic} SOURCES ${topic}_test.c LIBRARIES endpoint_fixture)
endforeach()

add_executable(endpoint_workload workload.c cm_faults.c)
target_link_libraries(endpoint_workload PRIVATE endpoint_fixture ${CMAKE_DL_LIBS})

# The label `c` has the sanitizer builds run these too.
sv_script_test(endpoint_faults SCRIPT faults_test.py LABELS c ARGS $<TARGET_FILE:endpoint_workload>)
sv_script_test(endpoint_examples SCRIPT examples_test.py LABELS c ARGS Examples)
sv_register_test(endpoint_tested script ${SV_ISOLATE} ${SV_COMMAND} test --runs 4 --
  ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.py Examples)
sv_script_test(endpoint_store SCRIPT examples_test.py ARGS Store)
sv_script_test(endpoint_installed SCRIPT examples_test.py ARGS Installed)
