# The strict device, the checker's deeper findings, and `softverbs test`.

sv_scenario_test(strict_litmus SOURCES litmus_test.c)
sv_scenario_test(strict_quirks SOURCES quirk_test.c SHM_ONLY)
sv_scenario_test(strict_findings SOURCES finding_test.c SHM_ONLY)

# These programs are wrong on purpose, which a sanitizer would report first.
if(SV_SANITIZE)
  return()
endif()

file(GLOB bugs CONFIGURE_DEPENDS bugs/*.c)
foreach(source IN LISTS bugs ITEMS careless.c)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -g)
  target_link_libraries(${name} PRIVATE sv::rdmacm sv::ibverbs)
endforeach()

sv_script_test(strict_bugs SCRIPT bugs_test.py TIMEOUT 300)
sv_script_test(strict_runner SCRIPT runner_test.py TIMEOUT 300)
