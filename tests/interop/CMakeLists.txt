# The kernel is downloaded first, since the test itself runs where there is no network.
sv_script_test(interop_kernel SCRIPT rxe-guest ARGS --fetch SHARED_NETWORK LABELS interop TIMEOUT 900)
sv_script_test(interop SCRIPT run_interop.py LABELS interop TIMEOUT 900)
set_tests_properties(interop_kernel PROPERTIES FIXTURES_SETUP guest_kernel)
set_tests_properties(interop PROPERTIES FIXTURES_REQUIRED guest_kernel)
