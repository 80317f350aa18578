# compile_by_folder(TARGET SOURCE...) compiles the sources of each folder as one unit. Half of a small
# file's compile time is its headers, and the templates that its neighbours instantiate too. So the
# files of such a folder see each other's private names, which must differ. The target's other
# sources are compiled one by one.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
