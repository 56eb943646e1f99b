add_library(wire_capture STATIC capture.c)
target_include_directories(wire_capture PUBLIC ..)
target_compile_definitions(wire_capture PUBLIC WIRE_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(wire_capture PUBLIC sv_internal sv::cmocka)

sv_unit_test(wire SOURCES wire_test.c LIBRARIES wire_capture)
