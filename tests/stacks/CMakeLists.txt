# Other people's programs cannot load a library that was built with a sanitizer.
if(SV_SANITIZE)
  return()
endif()

add_executable(loopback loopback.c loopback_main.c)
target_link_libraries(loopback PRIVATE sv::ibverbs Threads::Threads)
add_library(loopback_jni MODULE loopback.c loopback_jni.c)
target_link_libraries(loopback_jni PRIVATE sv::ibverbs)
add_executable(late_binding late_binding.c)
target_link_libraries(late_binding PRIVATE ${CMAKE_DL_LIBS})

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPEN_MPI_FOUND)
  add_executable(mpi_check mpi_check.c)
  target_link_libraries(mpi_check PRIVATE PkgConfig::OPEN_MPI)
endif()

sv_script_test(stacks_symbols SCRIPT ${PROJECT_SOURCE_DIR}/scripts/compare-symbols
  ARGS ${ibverbs_LIBRARY})
sv_script_test(stacks_runtimes SCRIPT test_runtimes.py TIMEOUT 600)
sv_script_test(stacks_mpi SCRIPT test_mpi.py TIMEOUT 600)
sv_script_test(stacks_rails SCRIPT test_rails.py TIMEOUT 300)
