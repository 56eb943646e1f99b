# What is installed beside the programs, and the Debian package, RPM and tarball of it all.

configure_file(softverbs.1.in softverbs.1 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softverbs.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES softverbs.bash RENAME softverbs
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

# Installs the notice of a library that we redistribute, from the first of the folders in
# PLACES that has one.
function(sv_install_notice name places)
  find_file(${name}_NOTICE NAMES copyright LICENSE PATHS ${places} NO_DEFAULT_PATH)
  if(${name}_NOTICE)
    get_filename_component(notice ${${name}_NOTICE} REALPATH)
    install(FILES ${notice} RENAME copyright.${name} DESTINATION ${CMAKE_INSTALL_DOCDIR} ${ARGN})
  else()
    install(CODE "message(FATAL_ERROR \"The licence of ${name} must go with its code. \
Name the file in CMAKE_FLAGS=-D${name}_NOTICE=FILE\")" ${ARGN})
  endif()
endfunction()

if(jansson_ARCHIVE)
  sv_install_notice(jansson /usr/share/doc/libjansson-dev)
endif()

# generators.cmake says which packages have this component.
set(bundled COMPONENT bundled EXCLUDE_FROM_ALL)
get_filename_component(isal_file ${isal_LIBRARY} REALPATH)
string(REGEX MATCH "libisal\\.so\\.[0-9]+" isal_soname ${isal_file})
if(isal_soname)
  install(FILES ${isal_file} RENAME ${isal_soname}
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/softverbs ${bundled})
endif()
sv_install_notice(isal "/usr/share/doc/libisal-dev;/usr/share/licenses/isa-l" ${bundled})

set(CPACK_GENERATOR DEB RPM TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/generators.cmake)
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

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE "MIT AND BSD-3-Clause")
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/pkgconfig /usr/share/man
  /usr/share/man/man1 /usr/share/bash-completion /usr/share/bash-completion/completions)
# Were the package to provide libibverbs.so.1, dnf could install it in place of the real one.
set(CPACK_RPM_SPEC_MORE_DEFINE "\
%global __provides_exclude_from ^/usr/lib/softverbs/
%global __requires_exclude ^(libisal|pkgconfig|/usr/bin/pkg-config)
%global _build_id_links none")
include(CPack)
