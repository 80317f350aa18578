# Like the runtime, the library leaves CPython's symbols undefined, so one build serves a host that
# links libpython and a module that Python loads.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(pyinterp_deploy SHARED ${sources})
compile_by_folder(pyinterp_deploy ${sources})
target_link_libraries(pyinterp_deploy PUBLIC pyinterp_core
                      PRIVATE pyinterp_runtime Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(pyinterp_deploy PRIVATE -Wl,-Bsymbolic-functions)
install(TARGETS pyinterp_deploy EXPORT pyinterp LIBRARY DESTINATION pyinterp/lib)

# An installed library finds its Python from where it lies. One in a build tree reads this file.
file(GENERATE OUTPUT ${PYINTERP_PACKAGE_DIR}/lib/checkout.txt
     CONTENT "${Python_EXECUTABLE}\n${PROJECT_SOURCE_DIR}\n")

if(SKBUILD)
  return()
endif()

# Only the tests and benchmarks need what follows, so `all` leaves it out.
add_custom_target(test_programs)

# The libraries that tests/embedding loads. The examples' own CMake projects are built in CI.
function(add_test_library name source)
  add_library(${name} MODULE EXCLUDE_FROM_ALL ${source})
  add_dependencies(test_programs ${name})
  target_link_libraries(${name} PRIVATE pyinterp_core ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
                                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
endfunction()
add_test_library(toy_backend ../examples/backend/toy_backend.cpp)
add_test_library(example_kernels ../examples/extension/kernels.cpp)
add_test_library(example_module ../examples/extension/module.cpp pybind11::headers Python::Module)
add_test_library(bad_signature tests/libraries/bad_signature.cpp)
add_test_library(unnamed_backend tests/libraries/unnamed_backend.cpp)
add_test_library(guest tests/libraries/guest.cpp pyinterp_deploy)

# The tests and `make embed` look for this note.
set(note ${CMAKE_BINARY_DIR}/bin/no-libpython.txt)
if(NOT TARGET Python::Python)
  file(WRITE ${note} "${Python_EXECUTABLE} has no libpython, so no C++ program can embed it.\n")
  return()
endif()
file(REMOVE ${note})

# A C++ program that embeds Python. It is built in the build tree's bin/.
function(pyinterp_add_host name)
  add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PRIVATE pyinterp_deploy Python::Python Threads::Threads)
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON
                                           RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
endfunction()

pyinterp_add_host(pyinterp_host example/host.cpp)
pyinterp_add_host(pyinterp_generate example/generate.cpp)
file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
pyinterp_add_host(deploy_tests ${test_sources})
target_compile_options(deploy_tests PRIVATE -O0)
target_include_directories(deploy_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
compile_by_folder(deploy_tests ${test_sources})
pyinterp_add_host(deploy_bench bench/deploy_bench.cpp)
pyinterp_add_host(tenant_bench bench/tenant_bench.cpp)
add_test_library(plugin tests/libraries/plugin.cpp pyinterp_deploy Python::Python)
# Only libraries further down use libpython, so the linker would otherwise drop it.
target_link_options(plugin PRIVATE -Wl,--no-as-needed)
add_executable(plugin_loader EXCLUDE_FROM_ALL tests/libraries/plugin_loader.cpp)
target_link_libraries(plugin_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(plugin_loader PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_dependencies(test_programs pyinterp_host pyinterp_generate deploy_tests deploy_bench
                 tenant_bench plugin_loader)
