# cmake -B build -DMODEL=/path/to/out/c && cmake --build build && build/controller
cmake_minimum_required(VERSION 3.16)
project(feedforward_controller LANGUAGES CXX)

add_subdirectory(${MODEL} model)
add_executable(controller main.cpp)
target_compile_features(controller PRIVATE cxx_std_11)
target_link_libraries(controller PRIVATE torquefit::model)
