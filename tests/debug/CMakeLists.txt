# Explanations, status, capture, faults and the misuse checker.

sv_unit_test(debug_rules SOURCES rule_test.c)
