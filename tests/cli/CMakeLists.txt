sv_unit_test(cli_settings SOURCES settings_test.c)
sv_unit_test(cli_devices SOURCES devices_test.c)
sv_unit_test(cli_devinfo SOURCES devinfo_test.c)
target_compile_definitions(cli_devinfo PRIVATE SAMPLE="${CMAKE_CURRENT_SOURCE_DIR}/nic-devinfo.txt")

sv_device_test(cli_path_hooks SOURCES path_hooks_test.c)
sv_device_test(cli_exports SOURCES exports_test.c)
target_compile_definitions(cli_exports PRIVATE SYSTEM_LIBRARY="${ibverbs_LIBRARY}")
sv_device_test(cli_limits SOURCES limits_test.c)
sv_device_test(cli_vendor SOURCES vendor_test.c LIBRARIES mlx5 mlx4 efa)

foreach(script run view like doctor warnings)
  sv_script_test(cli_${script} SCRIPT ${script}_test.py)
endforeach()
