# What is installed beside the programs, and the Debian package and tarball of it all.

configure_file(softverbs.1.in softverbs.1 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softverbs.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES softverbs.bash RENAME softverbs
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_FILE_NAME softverbs-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The softverbs authors <softverbs@localhost>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "RDMA device in a library, with no NIC, module or root")
set(CPACK_PACKAGE_DESCRIPTION "\
softverbs runs unmodified libibverbs and librdmacm programs: over shared
memory on one host, and as RoCEv2 between hosts. Only programs started by
`softverbs run` see the device.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
  GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# --check loads libdw, if it is there, to give source lines.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libdw1 | libdw1t64")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, perftest, rdmacm-utils")
include(CPack)
