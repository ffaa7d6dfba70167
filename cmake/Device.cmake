# weft: the PyTorch device, which needs no Python. _C: its Python module.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# PyTorch's own CMake package would ask for a CUDA toolkit if PyTorch is a CUDA build.
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/torch_requirement.py
  OUTPUT_VARIABLE torch_facts COMMAND_ERROR_IS_FATAL ANY)
list(GET torch_facts 0 torch_dir)
list(GET torch_facts 1 WEFT_TORCH_RELEASE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_dir}/version.py)

add_library(weft SHARED)
weft_add_folders(weft
  src/targets src/targets/cuda/torch src/targets/pjrt/torch
  src/torch/device src/torch/dispatch src/torch/library src/torch/ops
  src/torch/distributed src/torch/lazy src/torch/nested src/torch/sparse)
target_include_directories(weft PRIVATE include)
target_include_directories(weft SYSTEM PUBLIC ${torch_dir}/include)
# The release is there so that a change of PyTorch rebuilds everything, whatever its files' dates.
target_compile_definitions(weft PUBLIC AT_PER_OPERATOR_HEADERS WEFT_TORCH_RELEASE="${WEFT_TORCH_RELEASE}")
target_precompile_headers(weft PRIVATE [["targets/torch_pch.h"]])
target_link_libraries(weft PUBLIC weft_core ${torch_dir}/lib/libtorch_cpu.so ${torch_dir}/lib/libc10.so)
# Without this, at::parallel_for is silently serial. At run time it is PyTorch's own OpenMP library.
target_compile_options(weft PRIVATE -fopenmp)
# GCC sees an uninitialised read in c10::SmallVector that is not there.
target_compile_options(weft PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_options(weft PRIVATE -fopenmp LINKER:--no-undefined LINKER:-Bsymbolic-functions)

# The header of PJRT's interface comes with OpenXLA's plugin for CPUs, where there is one.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE python_folders)
find_path(WEFT_PJRT_INCLUDE pjrt_c_api.h PATHS ${python_folders}
          PATH_SUFFIXES xla_plugins/xla_cpu_pjrt/include)
if(WEFT_PJRT_INCLUDE)
  add_library(weft_pjrt OBJECT)
  weft_add_folders(weft_pjrt src/targets/pjrt)
  target_include_directories(weft_pjrt PRIVATE src)
  target_include_directories(weft_pjrt SYSTEM PRIVATE ${WEFT_PJRT_INCLUDE})
  target_link_libraries(weft PRIVATE weft_pjrt ${CMAKE_DL_LIBS})
  set_property(SOURCE src/targets/pjrt/torch/backend.cpp PROPERTY COMPILE_DEFINITIONS WEFT_HAS_PJRT)
else()
  message(STATUS "pjrt_c_api.h is not installed, so WEFT_TARGET=pjrt will not work")
endif()

Python_add_library(_C MODULE WITH_SOABI)
weft_add_folders(_C src/bindings)
target_link_libraries(_C PRIVATE weft ${torch_dir}/lib/libtorch_python.so)
target_include_directories(_C SYSTEM PRIVATE ${torch_dir}/include/torch/csrc/api/include)
set_target_properties(_C PROPERTIES CXX_VISIBILITY_PRESET hidden)

set(build_info ${PROJECT_BINARY_DIR}/_build_info.py)
file(CONFIGURE OUTPUT ${build_info} CONTENT "TORCH_RELEASE = \"${WEFT_TORCH_RELEASE}\"\n")
set_target_properties(weft _C PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib")
install(TARGETS weft _C LIBRARY DESTINATION torch_weft)
if(WEFT_PREBUILT_CORE)
  install(IMPORTED_RUNTIME_ARTIFACTS weft_core LIBRARY DESTINATION torch_weft)
else()
  install(TARGETS weft_core LIBRARY DESTINATION torch_weft)
endif()
install(FILES ${build_info} DESTINATION torch_weft)

configure_file(cmake/weftConfig.cmake.in weftConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weftConfig.cmake DESTINATION torch_weft/cmake)
install(DIRECTORY include DESTINATION torch_weft)
