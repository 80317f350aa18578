# A Python with no libpython cannot be embedded, and the suite then skips the C++ scenarios.
if(NOT COMMAND pyinterp_add_host)
  add_custom_target(stress_host)
  return()
endif()

pyinterp_add_host(stress_host main.cpp dispatch.cpp embedding.cpp)
target_include_directories(stress_host PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_compile_definitions(stress_host PRIVATE STRESS_DIR="${PROJECT_SOURCE_DIR}/stress")

option(PYINTERP_SANITIZE_QUICK "Sanitize only the code that the stress scenarios reach" OFF)
if(NOT PYINTERP_SANITIZE_QUICK)
  return()
endif()

# Most of the compile time is in kernels that no scenario calls. They keep the ordinary flags, so
# that ccache has them already, and everything else is instrumented without optimisation.
set(reached "/csrc/(core|dispatch|kernels/iterator)/"
            "/kernels/(builtin|cpu_capability|memory_format)\\.cpp"
            "/pointwise/(unary|ufunc|variants)\\.cpp"
            "/factories/(constant|empty)\\.cpp"
            "/shape/slice\\.cpp")
list(JOIN reached "|" reached)
foreach(target pyinterp_core loops_Baseline)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(REMOVE_ITEM options ${PYINTERP_SANITIZE_FLAGS})
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}")
endforeach()
get_target_property(sources pyinterp_core SOURCES)
list(FILTER sources INCLUDE REGEX "${reached}")
set_source_files_properties(${sources} TARGET_DIRECTORY pyinterp_core
                            PROPERTIES COMPILE_OPTIONS "${PYINTERP_SANITIZE_FLAGS};-O0"
                                       SKIP_PRECOMPILE_HEADERS ON)
foreach(target pyinterp_runtime pyinterp_deploy _C _host stress_host)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
