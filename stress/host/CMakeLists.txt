# A Python with no libpython cannot be embedded, and the suite then skips the C++ scenarios.
if(NOT COMMAND pyinterp_add_host)
  add_custom_target(stress_host)
  return()
endif()

pyinterp_add_host(stress_host main.cpp dispatch.cpp embedding.cpp)
target_include_directories(stress_host PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_compile_definitions(stress_host PRIVATE STRESS_DIR="${PROJECT_SOURCE_DIR}/stress")

option(PYINTERP_SANITIZE_QUICK "Build for `make sanitize`, as quickly as can be" OFF)
if(NOT PYINTERP_SANITIZE_QUICK)
  return()
endif()

get_directory_property(targets DIRECTORY ${PROJECT_SOURCE_DIR}/csrc BUILDSYSTEM_TARGETS)
foreach(target ${targets} pyinterp_deploy stress_host)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
