# The connection manager, through the stock librdmacm unless a file says otherwise.

add_library(cm_ids STATIC ids.c)
target_link_libraries(cm_ids PUBLIC test_support sv::rdmacm)

sv_unit_test(cm_captures SOURCES captures.c LIBRARIES wire_capture)

sv_scenario_test(cm_connect SOURCES connect.c stopped_clock.c LIBRARIES cm_ids)
sv_scenario_test(cm_services SOURCES services.c LIBRARIES cm_ids)
sv_scenario_test(cm_disconnect SOURCES disconnect.c LIBRARIES cm_ids TIMEOUT 300)
foreach(program cm_connect cm_services)
  sv_device_test(${program}_infiniband PROGRAM ${program}
    OPTIONS --log info --set link_layer=InfiniBand)
endforeach()

sv_scenario_test(cm_bind SOURCES bind.c LIBRARIES cm_ids SHM_ONLY)
sv_scenario_test(cm_channel SOURCES channel.c stopped_clock.c LIBRARIES cm_ids SHM_ONLY)
sv_scenario_test(cm_commands SOURCES commands.c SHM_ONLY)
sv_scenario_test(cm_hosts SOURCES hosts.c LIBRARIES cm_ids net_hosts SHM_ONLY)
sv_scenario_test(cm_devices SOURCES devices.c LIBRARIES cm_ids)
