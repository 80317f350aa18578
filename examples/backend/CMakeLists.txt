# cmake -S . -B build -Dpyinterp_DIR="$(pyinterp config --cmake-dir)" && cmake --build build
# python try_backend.py build/libtoy_backend.so
cmake_minimum_required(VERSION 3.18)
project(toy_backend LANGUAGES CXX)

find_package(pyinterp REQUIRED)

add_library(toy_backend MODULE toy_backend.cpp)
target_link_libraries(toy_backend PRIVATE pyinterp::core)
