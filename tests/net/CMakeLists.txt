# Each scenario chooses its own network options, and makes the hosts that it needs.

add_library(net_hosts STATIC hosts.c)
target_link_libraries(net_hosts PUBLIC test_support)

sv_scenario_test(net_traffic SOURCES traffic.c old_kernel.c LIBRARIES net_hosts SHM_ONLY
  LABELS no-tsan TIMEOUT 400)
set_target_properties(net_traffic PROPERTIES ENABLE_EXPORTS ON)

sv_scenario_test(net_conditions SOURCES conditions.c old_kernel.c LIBRARIES net_hosts SHM_ONLY
  LABELS no-tsan TIMEOUT 400)
set_target_properties(net_conditions PROPERTIES ENABLE_EXPORTS ON)

sv_scenario_test(net_datagrams SOURCES datagrams.c LIBRARIES net_hosts SHM_ONLY)
sv_scenario_test(net_port SOURCES port.c LIBRARIES net_hosts SHM_ONLY)
sv_scenario_test(net_routes SOURCES routes.c LIBRARIES net_hosts SHM_ONLY)
sv_scenario_test(net_sharing SOURCES sharing.c LIBRARIES net_hosts SHM_ONLY)
sv_scenario_test(net_bad_packets SOURCES bad_packets.c LIBRARIES net_hosts sv_internal SHM_ONLY)
