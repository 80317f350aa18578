# cmake -S . -B build -Dpyinterp_DIR="$(pyinterp config --cmake-dir)" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(pyinterp_host LANGUAGES CXX)

find_package(pyinterp REQUIRED COMPONENTS deploy)
find_package(Threads REQUIRED)

add_executable(pyinterp_host host.cpp)
target_link_libraries(pyinterp_host PRIVATE pyinterp::deploy Threads::Threads)

add_executable(pyinterp_generate generate.cpp)
target_link_libraries(pyinterp_generate PRIVATE pyinterp::deploy Threads::Threads)
