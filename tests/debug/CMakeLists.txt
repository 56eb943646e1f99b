# Explanations, status, capture, faults and the misuse checker.

sv_unit_test(debug_rules SOURCES rule_test.c)

sv_scenario_test(debug_explanations SOURCES explain_test.c)
sv_scenario_test(debug_faults SOURCES fault_test.c)
sv_scenario_test(debug_control SOURCES control_test.c)
sv_scenario_test(debug_check SOURCES check_test.c)

sv_script_test(debug_status SCRIPT status_test.py TIMEOUT 300)
sv_script_test(debug_capture SCRIPT capture_test.py TIMEOUT 300)
sv_script_test(debug_cluster SCRIPT cluster_test.py TIMEOUT 300)
sv_script_test(debug_timeline SCRIPT timeline_test.py TIMEOUT 300)
