# Other people's programs cannot load a library that was built with a sanitizer.
if(SV_SANITIZE)
  return()
endif()

function(sv_clients_test name)
  sv_script_test(clients_${name} SCRIPT run_clients.py TIMEOUT 600 ARGS ${ARGN})
endfunction()

sv_clients_test(core core)
sv_clients_test(core_as_root core --root)
sv_clients_test(core_checked core --option=--check)
sv_clients_test(extended extended)
sv_clients_test(cm cm --without rstream_async)
# That client fails if it reads the disconnect before the last data, as it does on any device when
# it is kept off the processor for a millisecond.
sv_clients_test(cm_alone rstream_async)
set_tests_properties(clients_cm_alone PROPERTIES RUN_SERIAL ON)
sv_clients_test(stack stack)
sv_clients_test(infiniband infiniband --option=--set=link_layer=InfiniBand)

# No false alarms: a row of each kind of program.
set(arg_TIMEOUT 600)
sv_register_test(clients_tested script ${SV_ISOLATE} ${SV_COMMAND} test --runs 3 --timeout 120 --
  ${CMAKE_CURRENT_SOURCE_DIR}/run_clients.py --root rc_pingpong_e ud_pingpong xsrq_pingpong rping
  rstream ib_write_bw ib_read_lat ib_send_bw_R qperf_cm_rc_bw fio_read ucx_tag_bw fi_pingpong_msg)
