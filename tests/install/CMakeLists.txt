if(NOT SV_SANITIZE)
  sv_script_test(install_help SCRIPT test_help.py)
  sv_script_test(install_packages SCRIPT test_install.py TIMEOUT 900)
endif()
