cmake_minimum_required(VERSION 3.21...3.31)
project(aga VERSION 0.1.0 LANGUAGES C)

option(AGA_WERROR "Treat warnings as errors" OFF)
option(AGA_TESTS "Build the C tests" OFF)
option(AGA_BUNDLE_LIBRARIES "Install copies of the C libraries that gpu_assigner needs" OFF)
set(AGA_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE AGA_VERSION="${PROJECT_VERSION}")
# Assertions stay on: a broker that has lost count of its grants must not go on granting.
add_compile_options(-UNDEBUG -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla $<$<BOOL:${AGA_WERROR}>:-Werror>)
if(AGA_SANITIZE)
  add_compile_options(-fsanitize=${AGA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${AGA_SANITIZE})
endif()

# Every kind of installation has one layout, so each command finds the rest from its own path.
# AGA_ROOT is the prefix as install() must spell it.
if(SKBUILD)
  set(AGA_ROOT "${SKBUILD_DATA_DIR}")
  set(AGA_BIN_DIR "${SKBUILD_SCRIPTS_DIR}")
else()
  set(AGA_ROOT .)
  set(AGA_BIN_DIR bin)
endif()
set(AGA_PRIVATE_DIR "${AGA_ROOT}/lib/aga")

find_package(Threads REQUIRED)
include(cmake/NvidiaHeaders.cmake)

if(AGA_TESTS)
  enable_testing()
endif()

add_subdirectory(sim)
add_subdirectory(src)
include(cmake/Install.cmake)

if(AGA_TESTS)
  add_subdirectory(tests)
endif()
