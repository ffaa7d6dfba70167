# weft_core: everything that knows nothing of PyTorch, with LLVM inside it.

find_package(Threads REQUIRED)

if(WEFT_PREBUILT_CORE)
  add_library(weft_core SHARED IMPORTED)
  set_target_properties(weft_core PROPERTIES IMPORTED_LOCATION ${WEFT_PREBUILT_CORE}
                                             IMPORTED_SONAME libweft_core.so)
  target_include_directories(weft_core INTERFACE src)
  target_link_libraries(weft_core INTERFACE Threads::Threads)
  return()
endif()

file(GLOB llvm_hints /usr/lib/llvm-19/lib/cmake/llvm /usr/lib64/llvm19/lib*/cmake/llvm)
find_package(LLVM 19.1 CONFIG QUIET HINTS ${llvm_hints})
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "Weft needs LLVM 19's development files. On Debian or Ubuntu:\n"
                      "  sudo apt-get install llvm-19-dev libzstd-dev zlib1g-dev\n"
                      "Elsewhere, set LLVM_DIR to the folder that holds LLVMConfig.cmake.")
endif()
llvm_map_components_to_libnames(llvm_libraries x86codegen aarch64codegen runtimedyld)

add_library(weft_llvm OBJECT)
weft_add_folders(weft_llvm src/targets/cpu/llvm)
target_include_directories(weft_llvm PRIVATE src)
target_include_directories(weft_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

add_library(weft_core SHARED)
weft_add_folders(weft_core
  src/support src/ir src/passes src/codegen src/stablehlo
  src/runtime src/runtime/cache src/runtime/inspect src/runtime/memory src/runtime/record src/runtime/run
  src/targets/cpu src/targets/cpu/tiles src/targets/cuda src/targets/cuda/source)
target_include_directories(weft_core PUBLIC src)
# For its hash function.
target_include_directories(weft_core SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(weft_core PRIVATE weft_llvm ${llvm_libraries} ${CMAKE_DL_LIBS} m
                                PUBLIC Threads::Threads)
# Only Weft's own names are exported, so this LLVM cannot clash with another in the process.
target_link_options(weft_core PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
  LINKER:--gc-sections LINKER:--as-needed LINKER:-Bsymbolic-functions)
# The build id is the version of the kernels on disk.
target_link_options(weft_core PRIVATE LINKER:--build-id=sha1)
