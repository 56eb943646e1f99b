# Each C file here is a libFuzzer target, built by clang under ASan and UBSan as fuzz_NAME.
# `make test` runs each briefly from a fixed seed; `make soak` runs each for ten minutes.

file(GLOB fuzzers CONFIGURE_DEPENDS *.c)

# The project's own compiler checks them too, which also lets clang-tidy find them.
add_library(fuzzers_checked OBJECT ${fuzzers})
target_include_directories(fuzzers_checked PRIVATE ${PROJECT_SOURCE_DIR}/src ..)

find_program(CLANG clang)
if(NOT CLANG OR SV_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

set(compile ${CLANG} -std=gnu11 -O1 -g -D_GNU_SOURCE -DSV_VERSION=\\"${PROJECT_VERSION}\\"
  -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/tests
  -fsanitize=address,undefined -fno-sanitize-recover=all)

# The rooms that do no I/O on the paths under test.
set(patterns base explain config packet host device transport cm)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/src/)
list(TRANSFORM patterns APPEND /*.[ch])
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
set(headers ${sources})
list(FILTER headers INCLUDE REGEX "h$")
list(FILTER sources INCLUDE REGEX "c$")

foreach(source IN LISTS sources)
  file(RELATIVE_PATH object ${PROJECT_SOURCE_DIR}/src ${source}.o)
  string(REPLACE / _ object ${object})
  add_custom_command(OUTPUT ${object} DEPENDS ${source} ${headers}
    COMMAND ${compile} -fsanitize=fuzzer-no-link -c ${source} -o ${object})
  list(APPEND objects ${object})
endforeach()
add_custom_command(OUTPUT rooms.a DEPENDS ${objects}
  COMMAND ${CMAKE_COMMAND} -E remove rooms.a COMMAND ${CMAKE_AR} rcs rooms.a ${objects})

# libFuzzer reports a crash with the status 77, which would count as skipped.
set(failing -error_exitcode=1)
foreach(fuzzer IN LISTS fuzzers)
  get_filename_component(name ${fuzzer} NAME_WE)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/fuzz_${name})
  add_custom_command(OUTPUT ${program} DEPENDS ${fuzzer} rooms.a
    COMMAND ${compile} -fsanitize=fuzzer ${fuzzer} rooms.a ${isal_LIBRARY} -o ${program})
  sv_script_test(fuzz_${name} SCRIPT ${program} ARGS ${failing} -seed=1 -max_total_time=4)
  sv_script_test(fuzz_${name}_soak SCRIPT ${program} ARGS ${failing} -max_total_time=600
    LABELS soak TIMEOUT 900)
  list(APPEND programs ${program})
endforeach()
add_custom_target(fuzzers DEPENDS ${programs})
add_dependencies(tests fuzzers)
