cmake_minimum_required(VERSION 3.22)
project(weft LANGUAGES C CXX)

option(WEFT_BUILD_DEVICE "Build the PyTorch device and its Python module" ON)
option(WEFT_BUILD_TESTS "Build the core's tests" OFF)
set(WEFT_PREBUILT_CORE "" CACHE FILEPATH "A libweft_core.so of these sources, to use in place of LLVM")
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")
set(WEFT_INSTALL_FROM "" CACHE PATH "A finished build of these sources, to install in place of a new one")

if(WEFT_INSTALL_FROM)
  install(SCRIPT ${WEFT_INSTALL_FROM}/cmake_install.cmake)
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include(cmake/FastBuilds.cmake)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
                    -fvisibility-inlines-hidden)

if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

include(cmake/Core.cmake)
if(WEFT_BUILD_DEVICE)
  include(cmake/Device.cmake)
endif()

if(WEFT_BUILD_TESTS AND WEFT_BUILD_DEVICE)
  include(cmake/Emulator.cmake)
endif()

if(WEFT_BUILD_TESTS)
  find_package(GTest REQUIRED)
  add_executable(weft_core_tests)
  weft_add_folders(weft_core_tests
    tests/support tests/ir tests/passes tests/codegen tests/stablehlo tests/runtime tests/targets/cpu)
  target_include_directories(weft_core_tests PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(weft_core_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(weft_core_tests PRIVATE -O1)
  target_link_libraries(weft_core_tests PRIVATE weft_core GTest::gtest_main)
endif()
