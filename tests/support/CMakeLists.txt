# The harness for tests between processes. Link `test_support` and start with support/peers.h.

add_library(test_support STATIC expect.c pair.c peers.c side.c supervisor.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC sv::cmocka sv::control sv::ibverbs Threads::Threads)

sv_scenario_test(support_harness SOURCES harness_test.c SHM_ONLY)
sv_script_test(support_own_tmp SCRIPT own_tmp_test.py)
