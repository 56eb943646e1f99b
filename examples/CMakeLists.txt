# Programs on libsoftverbs-endpoint, one to a file. They are built into examples/.

foreach(name echo remote_read srq_server store store_test xrc)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE sv::endpoint)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  install(FILES ${name}.c DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
endforeach()
target_link_libraries(example_store_test PRIVATE sv::control)
