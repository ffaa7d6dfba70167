# The GPU that tests emulate: a driver, an NVRTC, and a CUDA backend and NCCL for PyTorch's CPU build.
# NVIDIA's headers and compiler come from its Python packages, which lie beside PyTorch.

cmake_path(SET nvidia_dir NORMALIZE ${torch_dir}/../nvidia/cu13)
set(emulator ${PROJECT_SOURCE_DIR}/tests/targets/cuda/emulator)

add_library(weft_emulated_driver SHARED ${emulator}/driver.cpp ${emulator}/grid.cpp ${emulator}/memory.cpp)
set_target_properties(weft_emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
# Kernels are linked with nothing, and find the C library's maths through this one.
target_link_options(weft_emulated_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(weft_emulated_driver PRIVATE m ${CMAKE_DL_LIBS})

add_library(weft_emulated_nvrtc SHARED ${emulator}/nvrtc/compiler.cpp)
set_target_properties(weft_emulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
target_compile_definitions(weft_emulated_nvrtc PRIVATE
  WEFT_NVRTC_FOLDER="${nvidia_dir}/lib" WEFT_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  WEFT_INTRINSICS="${emulator}/nvrtc/intrinsics.h" WEFT_OBJECT_FOLDER="${PROJECT_BINARY_DIR}/emulated-kernels")
target_link_libraries(weft_emulated_nvrtc PRIVATE ${CMAKE_DL_LIBS})

add_library(weft_emulated_torch SHARED src/torch/sparse/parts.cpp)
weft_add_folders(weft_emulated_torch tests/targets/cuda/emulator/torch)
set_target_properties(weft_emulated_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(weft_emulated_torch PRIVATE AT_PER_OPERATOR_HEADERS)
target_include_directories(weft_emulated_torch PRIVATE src)
target_include_directories(weft_emulated_torch SYSTEM PRIVATE ${torch_dir}/include)
target_link_libraries(weft_emulated_torch PRIVATE
  weft_emulated_driver ${torch_dir}/lib/libtorch_cpu.so ${torch_dir}/lib/libc10.so)

Python_add_library(weft_emulated_nccl MODULE ${emulator}/nccl.cpp)
set_target_properties(weft_emulated_nccl PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(weft_emulated_nccl SYSTEM PRIVATE ${torch_dir}/include)
target_link_libraries(weft_emulated_nccl PRIVATE
  weft_emulated_driver ${torch_dir}/lib/libtorch_cpu.so ${torch_dir}/lib/libc10.so)

foreach(target weft_emulated_driver weft_emulated_nvrtc weft_emulated_torch weft_emulated_nccl)
  target_compile_options(${target} PRIVATE -O1)
  target_include_directories(${target} SYSTEM PRIVATE ${nvidia_dir}/include)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
endforeach()
add_custom_target(emulator DEPENDS weft_emulated_nvrtc weft_emulated_torch weft_emulated_nccl)
