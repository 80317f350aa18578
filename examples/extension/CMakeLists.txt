# cmake -S . -B build -Dpyinterp_DIR="$(pyinterp config --cmake-dir)" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(example_extension LANGUAGES CXX)

find_package(pyinterp REQUIRED)

# Operators for every interpreter: pyinterp.ops.load_library("build/libexample_kernels.so")
add_library(example_kernels MODULE kernels.cpp)
target_link_libraries(example_kernels PRIVATE pyinterp::core)

# A module for the main interpreter, if you add -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
find_package(pybind11 3 CONFIG QUIET)
if(pybind11_FOUND)
  pybind11_add_module(example_module module.cpp)
  target_link_libraries(example_module PRIVATE pyinterp::core)
endif()
