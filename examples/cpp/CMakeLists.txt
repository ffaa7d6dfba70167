cmake_minimum_required(VERSION 3.22)
project(weft_example LANGUAGES CXX)

find_package(weft REQUIRED)
add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_20)
target_link_libraries(train PRIVATE weft::weft)
