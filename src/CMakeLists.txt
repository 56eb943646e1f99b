# The preloaded library and the command. Each directory here is a room; its sources are globbed.

set(private_libdir ${CMAKE_INSTALL_LIBDIR}/softverbs)
set(CMAKE_C_VISIBILITY_PRESET hidden)

function(sv_room_sources result)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

sv_room_sources(internal_sources
  base explain config packet host device tap link cm transport engine control check strict ucma
  verbs)
sv_room_sources(front_sources abi shim)
sv_room_sources(hook_sources shim)
sv_room_sources(cli_sources cli runner)

file(READ config/suppressions.txt suppression_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," suppression_bytes ${suppression_bytes})
configure_file(config/suppressions.c.in suppressions.c @ONLY)
list(APPEND internal_sources ${CMAKE_CURRENT_BINARY_DIR}/suppressions.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS config/suppressions.txt)
install(FILES config/suppressions.txt DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(empty_source ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
file(GENERATE OUTPUT ${empty_source} CONTENT "typedef int sv_empty;\n")

# The rooms without globals or exported symbols, shared by the library, the command and the tests.
add_library(sv_objects OBJECT ${internal_sources} ${empty_source})
target_include_directories(sv_objects PUBLIC .)
target_include_directories(sv_objects SYSTEM PUBLIC ${ibverbs_INCLUDE_DIR})
target_compile_options(sv_objects PRIVATE ${SV_LTO_COMPILE_OPTIONS})
target_link_libraries(sv_objects PUBLIC sv::isal Threads::Threads ${CMAKE_DL_LIBS})

add_library(sv_internal STATIC)
target_link_libraries(sv_internal PUBLIC sv_objects)
target_link_options(sv_internal INTERFACE ${SV_NO_LTO_LINK_OPTIONS})

# libibverbs.so.1. It is never unloaded, since its thread and signal handlers would outlive it,
# and it binds at load, since the hooks may first be called from a signal handler.
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/abi/libibverbs.map)
file(GLOB version_script CONFIGURE_DEPENDS ${version_script})
add_library(sv_library SHARED ${front_sources})
target_link_libraries(sv_library PRIVATE sv_objects)
target_compile_options(sv_library PRIVATE ${SV_LTO_COMPILE_OPTIONS} -fno-semantic-interposition)
target_link_options(sv_library PRIVATE ${SV_LTO_LINK_OPTIONS} LINKER:-z,nodelete,-z,now,-z,relro)
if(version_script)
  target_link_options(sv_library PRIVATE LINKER:--version-script=${version_script})
endif()
if(NOT SV_SANITIZE)
  target_link_options(sv_library PRIVATE LINKER:-z,defs)
endif()
set_target_properties(sv_library PROPERTIES SUFFIX .so.1 LINK_DEPENDS "${version_script}")
# The hooks define the very functions that these macros would rename or wrap, and pass a NULL on to
# libc whatever its headers say.
set_source_files_properties(${hook_sources} PROPERTIES COMPILE_OPTIONS
  "-U_FORTIFY_SOURCE;-U_FILE_OFFSET_BITS;-U_TIME_BITS;-fno-sanitize=nonnull-attribute")
# The guard exists to catch bad addresses.
set_source_files_properties(base/guard.c base/copy.c PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=null,nonnull-attribute)
# In a program without it, TSan calls sigaction() before it has started.
set_property(SOURCE shim/signals.c base/fault_signals.c APPEND PROPERTY
  COMPILE_OPTIONS -fno-sanitize=thread)

# libibverbs.so: empty, and depending on the library, so that dlopen("libibverbs.so") finds it.
add_library(sv_alias SHARED ${empty_source})
target_link_libraries(sv_alias PRIVATE sv_library)
target_link_options(sv_alias PRIVATE LINKER:--no-as-needed)
set_target_properties(sv_alias PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

set_target_properties(sv_library sv_alias PROPERTIES
  OUTPUT_NAME ibverbs LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${private_libdir})
install(TARGETS sv_library sv_alias LIBRARY DESTINATION ${private_libdir})

# The header through which a program reaches softverbs_control(). Nothing of ours is linked for it.
add_library(sv_control INTERFACE)
add_library(sv::control ALIAS sv_control)
target_include_directories(sv_control INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(sv_control INTERFACE ${CMAKE_DL_LIBS})
install(FILES ${PROJECT_SOURCE_DIR}/include/softverbs/control.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/softverbs)

if(cli_sources)
  add_executable(softverbs ${cli_sources})
  target_link_libraries(softverbs PRIVATE sv_internal sv::jansson sv::ibverbs m)
  set_target_properties(softverbs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  install(TARGETS softverbs)
else()
  add_custom_target(softverbs)
endif()
add_dependencies(softverbs sv_library sv_alias)

# The tarball has ISA-L beside the library. The system's comes first, since the program may use
# ISA-L too, and gets whichever copy is loaded.
set(system_libdirs /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} /usr/lib64)
set_target_properties(sv_library PROPERTIES INSTALL_RPATH "${system_libdirs};$ORIGIN")
set_target_properties(softverbs PROPERTIES INSTALL_RPATH $ORIGIN/../${private_libdir})
set_target_properties(sv_library softverbs PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
