# Functions that register tests. Each takes a NAME, unique in the project, and these options:
#
#   TIMEOUT seconds     the deadline; 120 by default
#   LABELS label...     more ctest labels; `make test` leaves out `interop` and `soak`
#   ARGS argument...    the test's arguments
#
# Every test finds the command in $SOFTVERBS, and the two trees in $SV_SOURCE_DIR and
# $SV_BUILD_DIR, and has a /tmp of its own. Tests in C carry the label `c`, which is what the
# sanitizer builds run.

set(SV_ISOLATE ${PROJECT_SOURCE_DIR}/scripts/own-tmp ${PROJECT_SOURCE_DIR}/scripts/isolate)
set(SV_COMMAND ${PROJECT_BINARY_DIR}/bin/softverbs)

# Registers the command in ARGN, with the caller's options.
function(sv_register_test name label)
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  set(labels ${label} ${arg_LABELS})
  set(environment SOFTVERBS=${SV_COMMAND} SV_SOURCE_DIR=${PROJECT_SOURCE_DIR}
    SV_BUILD_DIR=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts
    PYTHONDONTWRITEBYTECODE=1)
  if(SV_SANITIZE)
    math(EXPR arg_TIMEOUT "${arg_TIMEOUT} * 3")
    set(tsan halt_on_error=1:die_after_fork=0:allocator_may_return_null=1:atexit_sleep_ms=0)
    # A cancelled thread leaves its stack poisoned, and ASan's own sigaltstack() call trips on that.
    list(APPEND environment
      ASAN_OPTIONS=verify_asan_link_order=0:allocator_may_return_null=1:use_sigaltstack=0
      UBSAN_OPTIONS=print_stacktrace=1
      LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/leaks.supp:print_suppressions=0
      TSAN_OPTIONS=${tsan}:suppressions=${PROJECT_SOURCE_DIR}/tests/support/races.supp)
  endif()
  add_test(NAME ${name} COMMAND ${ARGN} ${arg_ARGS})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT ${arg_TIMEOUT} LABELS "${labels}" ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
endfunction()

# Builds the caller's SOURCES as the program NAME. Includes may be written from tests/.
function(sv_test_program name)
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} ${ARGN} sv::cmocka Threads::Threads m)
endfunction()

# sv_unit_test(NAME SOURCES file... [LIBRARIES library...])
#
# A cmocka program linked with the internal code: every room but abi, shim and cli.
function(sv_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "SOURCES;LIBRARIES;LABELS;ARGS")
  sv_test_program(${name} sv_internal sv::jansson sv::ibverbs)
  sv_register_test(${name} c ${SV_ISOLATE} $<TARGET_FILE:${name}>)
endfunction()

# sv_device_test(NAME SOURCES file... [LIBRARIES library...] [OPTIONS option...])
# sv_device_test(NAME PROGRAM target [OPTIONS option...])
#
# A cmocka program linked with the system's libibverbs and librdmacm, and run as
# `softverbs run OPTIONS -- PROGRAM ARGS` in a network namespace of its own. The second form runs
# a program that is already built once more, for instance with OPTIONS --no-shm.
function(sv_device_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT;PROGRAM"
    "SOURCES;LIBRARIES;LABELS;ARGS;OPTIONS")
  if(NOT arg_PROGRAM)
    set(arg_PROGRAM ${name})
    sv_test_program(${name} sv::rdmacm sv::ibverbs ${CMAKE_DL_LIBS})
    add_dependencies(${name} softverbs)
  endif()
  sv_register_test(${name} c
    ${SV_ISOLATE} ${SV_COMMAND} run ${arg_OPTIONS} -- $<TARGET_FILE:${arg_PROGRAM}>)
endfunction()

# sv_scenario_test(NAME SOURCES file... [SHM_ONLY] [options of sv_device_test])
#
# A device test built on tests/support, with the log that expect_log() reads. It runs as NAME over
# shared memory and, unless SHM_ONLY is given, as NAME_udp over UDP.
function(sv_scenario_test name)
  cmake_parse_arguments(PARSE_ARGV 1 scenario SHM_ONLY "" "")
  set(options ${scenario_UNPARSED_ARGUMENTS})
  sv_device_test(${name} ${options} LIBRARIES test_support OPTIONS --log info)
  if(NOT scenario_SHM_ONLY)
    sv_device_test(${name}_udp PROGRAM ${name} ${options} OPTIONS --log info --no-shm)
  endif()
endfunction()

# sv_script_test(NAME SCRIPT file [SHARED_NETWORK])
#
# An executable script, run in a network namespace of its own. SHARED_NETWORK leaves that and its
# own /tmp out, for a script that downloads. The exit status 77 means that the test was skipped.
function(sv_script_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg SHARED_NETWORK "TIMEOUT;SCRIPT" "LABELS;ARGS")
  get_filename_component(command ${arg_SCRIPT} ABSOLUTE)
  if(NOT arg_SHARED_NETWORK)
    list(PREPEND command ${SV_ISOLATE})
  endif()
  sv_register_test(${name} script ${command})
endfunction()
