cmake_minimum_required(VERSION 3.26)
project(pyinterp VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(PYINTERP_WERROR "Treat warnings as errors" OFF)
option(PYINTERP_MANYLINUX "Link so that a wheel fits older distributions" OFF)
set(PYINTERP_SANITIZE "" CACHE STRING "A value for -fsanitize, such as thread or address,undefined")

find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             OPTIONAL_COMPONENTS Development.Embed)
find_package(Threads REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 3 CONFIG REQUIRED)
find_program(CCACHE ccache)
if(CCACHE)
  # Without these two settings, ccache passes over every file that has a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()

add_compile_options(-Wall -Wextra -fno-semantic-interposition -fno-plt -fno-math-errno)
if(PYINTERP_WERROR)
  add_compile_options(-Werror)
endif()
if(PYINTERP_SANITIZE)
  set(PYINTERP_SANITIZE_FLAGS -fsanitize=${PYINTERP_SANITIZE} -fno-omit-frame-pointer -g1)
  add_compile_options(${PYINTERP_SANITIZE_FLAGS})
  add_link_options(-fsanitize=${PYINTERP_SANITIZE})
endif()

# The build tree has the wheel's layout: modules in pyinterp/, libraries in pyinterp/lib/.
set(PYINTERP_PACKAGE_DIR ${CMAKE_BINARY_DIR}/pyinterp)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PYINTERP_PACKAGE_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/lib")
# A RUNPATH would hide the RPATH of the python executable. Under conda, importing pyinterp would
# then load the older libstdc++ of the system, and PyTorch could not be imported after it.
add_link_options(-Wl,--disable-new-dtags)

include(cmake/compile_by_folder.cmake)
add_subdirectory(csrc)
add_subdirectory(deploy)
if(NOT SKBUILD)
  add_subdirectory(stress/host)
endif()
if(PYINTERP_MANYLINUX)
  include(cmake/manylinux.cmake)
endif()
include(cmake/package.cmake)
