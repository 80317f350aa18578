# One library holds everything below the Python line, so that all its users see one dispatcher.
file(GLOB_RECURSE call_path CONFIGURE_DEPENDS core/*.cpp dispatch/*.cpp)
file(GLOB_RECURSE kernels_and_graph CONFIGURE_DEPENDS kernels/*.cpp graph/*.cpp engine/*.cpp)
list(FILTER kernels_and_graph EXCLUDE REGEX "/kernels/loops/")
add_library(pyinterp_core SHARED ${call_path} ${kernels_and_graph})
# Not the call path, the bindings or the loops, where the size of a unit must not sway the inliner.
compile_by_folder(pyinterp_core ${kernels_and_graph})
target_include_directories(pyinterp_core
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:pyinterp/include>
  PRIVATE .)
target_compile_features(pyinterp_core PUBLIC cxx_std_20)
target_link_libraries(pyinterp_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(pyinterp_core PRIVATE -Wl,-Bsymbolic-functions -Wl,--no-undefined)

# Parsing these again would be a third of each file's compile time.
set(standard_headers <algorithm> <array> <atomic> <cmath> <functional> <map> <memory> <mutex>
                     <numeric> <optional> <span> <string> <unordered_map> <vector>)
target_precompile_headers(pyinterp_core PRIVATE ${standard_headers} <pyinterp/operator.h>)

# Compiles inner loops for one instruction set. Baseline is linked first, so that the linker keeps
# its copy of any inline function that the sets share.
function(add_cpu_loops isa sources)
  if(sources)
    add_library(loops_${isa} OBJECT ${sources})
    target_include_directories(loops_${isa} PRIVATE include .)
    target_compile_definitions(loops_${isa} PRIVATE PYINTERP_ISA=${isa})
    target_compile_options(loops_${isa} PRIVATE -O3 -fno-trapping-math ${ARGN})
    target_sources(pyinterp_core PRIVATE $<TARGET_OBJECTS:loops_${isa}>)
  endif()
endfunction()

file(GLOB_RECURSE loops CONFIGURE_DEPENDS kernels/loops/*.cpp)
file(GLOB wide_loops CONFIGURE_DEPENDS kernels/loops/*.cpp kernels/loops/nn/*.cpp)
# These need instructions that the CPU is asked for when the library loads.
list(FILTER loops EXCLUDE REGEX "/kernels/loops/dot_products/")
set(int8_dots kernels/loops/dot_products/int8.cpp)
set(bfloat16_dots kernels/loops/dot_products/bfloat16.cpp)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND loops ${int8_dots})
endif()
add_cpu_loops(Baseline "${loops}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # A sanitizer's build is slow to make, and runs where it was made: it gets what this CPU has.
  set(cpu_flags "avx2 avx512f")
  if(PYINTERP_SANITIZE)
    file(STRINGS /proc/cpuinfo cpu_flags REGEX "^flags" LIMIT_COUNT 1)
  endif()
  if(cpu_flags MATCHES "avx2")
    add_cpu_loops(AVX2 "${loops};${int8_dots}" -mavx2 -mfma -mf16c)
  endif()
  if(cpu_flags MATCHES "avx512f")
    add_cpu_loops(AVX512 "${wide_loops};${int8_dots};${bfloat16_dots}"
                  -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
  endif()
endif()

install(TARGETS pyinterp_core EXPORT pyinterp LIBRARY DESTINATION pyinterp/lib)
install(DIRECTORY include DESTINATION pyinterp)

# CPython's symbols stay undefined: the python executable, or the embedding host, has them.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(pyinterp_runtime SHARED ${runtime_sources})
# These two define macros that change what CPython's and NumPy's headers declare.
list(FILTER runtime_sources EXCLUDE REGEX "/(cpython|numpy_loops)[.]cpp$")
compile_by_folder(pyinterp_runtime ${runtime_sources})
target_include_directories(pyinterp_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(pyinterp_runtime PUBLIC pyinterp_core $<BUILD_LOCAL_INTERFACE:Python::Module>
                      PRIVATE Python::NumPy Threads::Threads)
target_link_options(pyinterp_runtime PRIVATE -Wl,-Bsymbolic-functions)

file(GLOB binding_sources CONFIGURE_DEPENDS python/*.cpp)
file(GLOB host_sources CONFIGURE_DEPENDS python/host/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
Python_add_library(_host MODULE WITH_SOABI ${host_sources})
target_precompile_headers(_C PRIVATE <python/capi.h> ${standard_headers})
compile_by_folder(_host ${host_sources})
target_link_libraries(_host PRIVATE pybind11::headers)
foreach(module _C _host)
  target_link_libraries(${module} PRIVATE pyinterp_runtime)
  set_target_properties(${module} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PYINTERP_PACKAGE_DIR}
                                             CXX_VISIBILITY_PRESET hidden)
endforeach()
install(TARGETS pyinterp_runtime EXPORT pyinterp LIBRARY DESTINATION pyinterp/lib)
install(TARGETS _C _host LIBRARY DESTINATION pyinterp)
