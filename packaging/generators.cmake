# CPack reads this once for each generator. The Debian package depends on the distribution's ISA-L;
# the others carry a copy, since few systems have one.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_directory)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build_directory} softverbs bundled /)
endif()
