cmake_minimum_required(VERSION 3.16)
project(softverbs VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "An RDMA device in a library, for unmodified libibverbs and librdmacm programs")

# The command finds its library at ../lib/softverbs, in the build tree and once installed.
set(CMAKE_INSTALL_LIBDIR lib)
include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(src)
foreach(part endpoint examples packaging)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

if(EXISTS ${PROJECT_SOURCE_DIR}/bench/CMakeLists.txt)
  sv_add_optional_directory(bench benchmarks)
endif()

if(TARGET sv::cmocka)
  enable_testing()
  include(cmake/Testing.cmake)
  sv_add_optional_directory(tests tests)
else()
  message(STATUS "cmocka was not found: the tests are left out")
endif()
