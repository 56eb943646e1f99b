# The device under abuse. Each test has a network namespace where only lo exists.

sv_scenario_test(abuse_walk SOURCES walk_test.c lane.c)
sv_device_test(abuse_soak PROGRAM abuse_walk ARGS soak TIMEOUT 900 LABELS soak)
sv_device_test(abuse_soak_udp PROGRAM abuse_walk ARGS soak TIMEOUT 900 LABELS soak OPTIONS --no-shm)

sv_scenario_test(abuse_exhaustion SOURCES exhaustion_test.c TIMEOUT 300)
sv_scenario_test(abuse_environment SOURCES environment_test.c SHM_ONLY)
sv_scenario_test(abuse_stranger SOURCES stranger_test.c LIBRARIES sv_internal SHM_ONLY)
sv_scenario_test(abuse_host SOURCES host_test.c)
sv_scenario_test(abuse_crowd SOURCES crowd_test.c TIMEOUT 400)
set_tests_properties(abuse_crowd abuse_crowd_udp PROPERTIES RUN_SERIAL ON)
