# libsoftverbs-endpoint. It uses nothing from src/, so that it runs on any RDMA device.

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libsoftverbs-endpoint.map)
file(GLOB sources CONFIGURE_DEPENDS *.c)

add_library(softverbs-endpoint SHARED ${sources})
add_library(sv::endpoint ALIAS softverbs-endpoint)
target_include_directories(softverbs-endpoint PUBLIC include)
target_link_libraries(softverbs-endpoint PUBLIC sv::rdmacm sv::ibverbs
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(softverbs-endpoint
  PRIVATE ${SV_LTO_COMPILE_OPTIONS} -fno-semantic-interposition)
target_link_options(softverbs-endpoint
  PRIVATE ${SV_LTO_LINK_OPTIONS} LINKER:--version-script=${version_script})
# The version is the ABI's, not the project's.
set_target_properties(softverbs-endpoint PROPERTIES
  VERSION 1.0.0 SOVERSION 1 LINK_DEPENDS ${version_script}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

configure_file(softverbs-endpoint.pc.in softverbs-endpoint.pc @ONLY)

install(TARGETS softverbs-endpoint LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES include/softverbs/endpoint.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/softverbs)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softverbs-endpoint.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
