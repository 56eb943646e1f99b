# The public libibverbs API, between real processes, over both links.

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source IN LISTS sources)
  get_filename_component(stem ${source} NAME_WE)
  string(REGEX REPLACE "_test$" "" topic ${stem})
  sv_scenario_test(verbs_${topic} SOURCES ${source} TIMEOUT 300)
endforeach()
