# Directories that are built only on request, each behind one target.

function(sv_depend_on_directory umbrella directory)
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT type STREQUAL UTILITY)
      add_dependencies(${umbrella} ${target})
    endif()
  endforeach()
  foreach(child IN LISTS children)
    sv_depend_on_directory(${umbrella} ${child})
  endforeach()
endfunction()

# Adds DIRECTORY outside the default build. The target UMBRELLA builds its programs and libraries.
function(sv_add_optional_directory directory umbrella)
  add_custom_target(${umbrella})
  add_subdirectory(${directory} EXCLUDE_FROM_ALL)
  sv_depend_on_directory(${umbrella} ${CMAKE_CURRENT_SOURCE_DIR}/${directory})
endfunction()
