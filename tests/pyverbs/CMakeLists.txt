# Python cannot load a library that was built with a sanitizer.
if(SV_SANITIZE)
  return()
endif()

set(suite ${CMAKE_CURRENT_SOURCE_DIR}/run_suite.py)
sv_script_test(pyverbs SCRIPT ${SV_COMMAND} TIMEOUT 600 ARGS run -- ${suite})
sv_script_test(pyverbs_udp SCRIPT ${SV_COMMAND} TIMEOUT 600 ARGS run --no-shm -- ${suite})
sv_script_test(pyverbs_programs SCRIPT test_programs.py TIMEOUT 600)
