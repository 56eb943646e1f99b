sv_unit_test(cm_captures SOURCES captures.c LIBRARIES wire_capture)
