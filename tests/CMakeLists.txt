# Every directory here with a CMakeLists.txt is part of the suite; cmake/Testing.cmake has the
# functions to use there. Without one, unit/ and sim/ hold a unit test in each C file.

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM lists REPLACE /CMakeLists.txt "" OUTPUT_VARIABLE directories)
foreach(directory IN LISTS directories)
  add_subdirectory(${directory})
endforeach()

foreach(directory unit sim)
  if(NOT directory IN_LIST directories)
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.c)
    foreach(source IN LISTS sources)
      get_filename_component(stem ${source} NAME_WE)
      sv_unit_test(${directory}_${stem} SOURCES ${source})
    endforeach()
  endif()
endforeach()
