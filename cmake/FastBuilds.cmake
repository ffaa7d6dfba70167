# Unity builds, and ccache and a fast linker where they are installed.

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # The base folder lets checkouts share their objects. Without the sloppiness, ccache gives up on
  # files that use a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=gold HAS_GOLD)
if(HAS_GOLD)
  add_link_options(-fuse-ld=gold)
endif()

# Gives a target the C++ files of some folders. Parsing headers is most of the work, so the files of
# a folder are compiled together, a few at a time. Their private names must therefore differ.
function(weft_add_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    set(count 0)
    foreach(source ${sources})
      math(EXPR part "${count} / 14")
      math(EXPR count "${count} + 1")
      string(MAKE_C_IDENTIFIER ${folder}_${part} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
endfunction()
