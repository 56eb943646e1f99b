# The language, warnings and optimisation that all of the project's C is compiled with.

option(SV_WERROR "Treat warnings as errors" OFF)
option(SV_LTO "Optimise the preloaded library across files (GCC only)" ON)
set(SV_SANITIZE "" CACHE STRING "Sanitizers to build with: 'address,undefined' or 'thread'")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()
# Releases keep their assertions, and their symbols for whoever debugs a program on the device.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE SV_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wformat=2
  -Werror=implicit-function-declaration)
add_link_options(LINKER:--as-needed)

# Pairing neighbouring fields into vectors costs the data path more than it saves.
add_compile_options(-fno-tree-slp-vectorize)

if(SV_WERROR)
  add_compile_options(-Werror)
endif()

if(SV_SANITIZE)
  add_compile_options(-fsanitize=${SV_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SV_SANITIZE})
endif()
if(SV_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  # GCC warns that TSan does not model fences. Ours order doorbells between processes.
  add_compile_options(-Wno-tsan)
endif()

# Fat objects let the command and the unit tests link without optimising everything again.
if(SV_LTO AND NOT SV_SANITIZE AND CMAKE_BUILD_TYPE STREQUAL Release
    AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(SV_LTO_COMPILE_OPTIONS -flto -ffat-lto-objects)
  set(SV_LTO_LINK_OPTIONS -flto=auto)
  set(SV_NO_LTO_LINK_OPTIONS -fno-lto)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
endif()
