# Binds the few functions that have newer versions to their older ones, so that a wheel from
# Debian 12 is manylinux_2_34. It only changes linking, so ccache's objects serve.
#
# No older tag is possible. Hosts and extensions pass strings and exceptions to our libraries, so
# all must use the system's libstdc++, and C++20 needs that of GCC 11.
set(wrapped hypot hypotf _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
add_library(older_symbols OBJECT ${CMAKE_CURRENT_LIST_DIR}/older_symbols.cpp)
set_target_properties(older_symbols PROPERTIES CXX_VISIBILITY_PRESET hidden)
foreach(target pyinterp_core pyinterp_runtime pyinterp_deploy _C _host)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:older_symbols>)
  target_link_options(${target} PRIVATE ${wrapped})
endforeach()
