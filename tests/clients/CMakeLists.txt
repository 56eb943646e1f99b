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
sv_clients_test(cm cm)
sv_clients_test(stack stack)
sv_clients_test(infiniband infiniband --option=--set=link_layer=InfiniBand)
