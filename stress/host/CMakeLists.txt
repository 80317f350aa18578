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

# Much of the compile time is in operators that no scenario calls. They go into a target of their own
# with no sanitizer, which is thus built once for both.
set(reached "/kernels/ops/(attention|norm)/"
            "/kernels/ops/linalg/[a-z_]*(matmul|multiplier|product|weight|precision|linear)[a-z_]*\\.cpp"
            "/kernels/ops/conv/(convol[a-z_]*|patches)\\.cpp"
            "/kernels/ops/pointwise/(unary|ufunc|gelu_silu)\\.cpp"
            "/kernels/ops/factories/empty\\.cpp")
list(JOIN reached "|" reached)
get_target_property(sources pyinterp_core SOURCES)
set(plain_sources ${sources})
list(FILTER plain_sources INCLUDE REGEX "/kernels/ops/[a-z_]+/")
list(FILTER plain_sources EXCLUDE REGEX "${reached}")
list(REMOVE_ITEM sources ${plain_sources})

get_target_property(headers pyinterp_core PRECOMPILE_HEADERS)
get_target_property(options pyinterp_core COMPILE_OPTIONS)
list(REMOVE_ITEM options ${PYINTERP_SANITIZE_FLAGS})
add_library(plain_operators OBJECT ${plain_sources})
set_target_properties(plain_operators PROPERTIES COMPILE_OPTIONS "${options}")
target_include_directories(plain_operators PRIVATE ${PROJECT_SOURCE_DIR}/csrc
                                                   ${PROJECT_SOURCE_DIR}/csrc/include)
target_precompile_headers(plain_operators PRIVATE ${headers} <kernels/aten.h> <kernels/builtin.h>)
set_target_properties(pyinterp_core PROPERTIES SOURCES "${sources}")
# The linker keeps the first copy of an inline function, and an uninstrumented shared_ptr would hide
# its ordering from ThreadSanitizer. As sources these objects would come first; as libraries, last.
target_link_libraries(pyinterp_core PRIVATE "$<FILTER:$<TARGET_OBJECTS:plain_operators>,INCLUDE,[.]o$>")
add_dependencies(pyinterp_core plain_operators)

target_precompile_headers(pyinterp_core PRIVATE <pyinterp/operator.h>)
target_precompile_headers(pyinterp_runtime PRIVATE <runtime/interpreter.h>)
target_precompile_headers(_C PRIVATE <python/capi.h>)
target_precompile_headers(pyinterp_deploy PRIVATE <runtime/interpreter.h> <pyinterp/deploy.h>)

get_directory_property(targets DIRECTORY ${PROJECT_SOURCE_DIR}/csrc BUILDSYSTEM_TARGETS)
foreach(target ${targets} plain_operators pyinterp_deploy stress_host)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
