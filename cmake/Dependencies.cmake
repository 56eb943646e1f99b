# The system's libraries, as the targets sv::ibverbs, sv::rdmacm, sv::isal, sv::jansson and
# sv::cmocka. The first two are always the distribution's, never this project's.

# Defines sv::NAME if HEADER and libNAME exist. Without them it stops, naming the Debian
# package, unless OPTIONAL follows. With STATIC, the archive is taken if there is one, and the
# licence notice that must be installed with its code.
function(sv_find_library name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  if("STATIC" IN_LIST ARGN AND EXISTS /usr/share/doc/${package}/copyright)
    find_library(${name}_ARCHIVE lib${name}.a)
  endif()
  if(${name}_ARCHIVE)
    set(${name}_LIBRARY ${${name}_ARCHIVE})
  else()
    find_library(${name}_LIBRARY ${name})
  endif()
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(sv::${name} UNKNOWN IMPORTED)
    set_target_properties(sv::${name} PROPERTIES
      IMPORTED_LOCATION ${${name}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
  elseif(NOT "OPTIONAL" IN_LIST ARGN)
    message(FATAL_ERROR "lib${name} or <${header}> is missing; on Debian it is in ${package}")
  endif()
endfunction()

find_package(Threads REQUIRED)
sv_find_library(ibverbs infiniband/verbs.h libibverbs-dev)
sv_find_library(rdmacm rdma/rdma_cma.h librdmacm-dev)
sv_find_library(isal isa-l/crc.h libisal-dev)
sv_find_library(jansson jansson.h libjansson-dev STATIC)
sv_find_library(cmocka cmocka.h libcmocka-dev OPTIONAL)
